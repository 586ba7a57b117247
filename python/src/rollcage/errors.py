from collections.abc import Sequence

from .types import Group


class RollcageError(Exception):
    """The base of this package's errors."""


class Unreachable(RollcageError):
    """A server gave no answer for as long as the client was willing to try."""


class Timeout(RollcageError, TimeoutError):
    """A wait ran past its `timeout_s`. Nothing was cancelled or acknowledged: `ids` are the groups to ask for again."""

    def __init__(self, message: str, ids: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.ids = list(ids)


class GroupClosed(RollcageError):
    """The group that was waited for will not come. Its `state` is `acknowledged` or `cancelled`."""

    def __init__(self, id: str, state: str) -> None:
        super().__init__(id, state)
        self.id = id
        self.state = state

    def __str__(self) -> str:
        return f"the group {self.id} is {self.state}, so it will not come"


class TooFewGroups(RollcageError):
    """A draw ended before it had found enough groups with a signal. `groups` are those that it did find."""

    def __init__(self, message: str, groups: Sequence[Group] = ()) -> None:
        super().__init__(message)
        self.groups = list(groups)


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
