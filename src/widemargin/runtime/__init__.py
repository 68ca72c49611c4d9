"""What every layer stands on: compilation, threads, memory, progress and errors."""
