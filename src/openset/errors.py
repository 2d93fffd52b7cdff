"""The errors that are a message for the user, not a fault in the program."""


class OpenSetError(Exception):
    """A request that was refused. The message names the cause."""


class UnreadableInputError(OpenSetError):
    """One input could not be read; others may be fine."""


class TooManyPixelsError(UnreadableInputError):
    """A picture is over the limit."""


class TooLargeForWorkerError(UnreadableInputError):
    """A worker hands a picture back to the main process, which has the memory for it."""


class NotFittedError(OpenSetError):
    """A head, filter or model was used before it was fitted."""


class MissingColumnError(OpenSetError):
    """A table lacks a column that is needed."""
