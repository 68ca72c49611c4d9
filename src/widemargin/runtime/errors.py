"""Errors that the user can mend. The command line prints these without a traceback."""


class InputError(ValueError):
    """Data, a file or an option cannot be used. The message gives the cause and the remedy."""


class ModelFileError(InputError):
    """A model cannot be saved, or a file is not a whole, readable model."""


class NotSeparableError(InputError):
    """A hard margin, `C=inf`, was asked for classes that cannot be separated."""


class MissingExtraError(InputError, ImportError):
    """What was asked for needs an optional dependency. The message has the install command."""
