"""What estimators and maps share: input checks, parameter checks and saved state."""
