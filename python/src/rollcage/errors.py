class RollcageError(Exception):
    """The base of this package's errors."""


class Unreachable(RollcageError):
    """A server gave no answer for as long as the client was willing to try."""


class ApiError(RollcageError):
    """A server refused a call. Programs branch on `code`."""

    def __init__(self, status: int, code: str, message: str) -> None:
        # All three, so that the error can be pickled from one of a trainer's workers to another.
        super().__init__(status, code, message)
        self.status = status
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.message} ({self.code}, HTTP {self.status})"
