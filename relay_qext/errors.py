"""The errors that the package raises on purpose."""

__all__ = [
    "ArchiveError",
    "Error",
    "InputError",
    "ModelError",
    "OperatorError",
    "RunError",
    "TargetError",
    "UnsupportedError",
]


class Error(Exception):
    """The base of every recognised error. The command line prints it and exits with 4, or 1 for a RunError."""


class ModelError(Error):
    """A model file or module is unreadable or contradicts itself."""


class UnsupportedError(Error):
    """A valid model needs something that cannot be compiled."""


class OperatorError(Error):
    """An operator's operands or parameters break its type rule."""


class TargetError(Error):
    """A target is unknown, or its code cannot be built or run here."""


class InputError(Error):
    """The arrays, names or shapes given do not fit the model."""


class RunError(Error):
    """A layer met a value that has no result, such as an index out of range. The model works on the next call."""


class ArchiveError(Error):
    """An archive cannot be written or opened."""
