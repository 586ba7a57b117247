"""Gathers the groups of one draw."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

from ._deadline import Deadline
from .errors import RollcageError, Timeout
from .types import Delivery, Group, GroupState

T = TypeVar("T")


class Draw:
    def __init__(self, id: str, deadline: Deadline) -> None:
        self.id = id
        self.error: str | None = None
        """Why it ended short."""
        self._deadline = deadline

    async def bound(self, work: Awaitable[T]) -> T:
        return await self._deadline.bound(work, self._late)

    async def collect(
        self, receive: Callable[[Mapping[str, Any]], Awaitable[Delivery]], limit: int
    ) -> list[Group | GroupState]:
        """In the order that they started. Of one that is acknowledged or cancelled, it gives only the state."""
        held: dict[str, Group | GroupState] = {}
        cursor = 0
        while True:
            query = {"draw": self.id, "after": cursor, "limit": limit, "wait_s": self._deadline.poll_s}
            delivery = await self.bound(receive(query))
            held.update((group.id, group) for group in delivery.groups)
            cursor, draw = delivery.cursor, delivery.draw
            assert draw
            if draw.state == "cancelled":
                raise RollcageError(f"the draw {self.id} was cancelled, and its id cannot be used again")
            if delivery.groups:
                continue
            if draw.state != "drawing":
                break
            if self._deadline.has_passed:
                raise self._late()
        self.error = draw.error
        if closed := [group_id for group_id in draw.group_ids if group_id not in held]:
            held.update((group.id, group) for group in (await self.bound(receive({"ids": closed}))).closed)
        return [held[group_id] for group_id in draw.group_ids]

    def _late(self) -> Timeout:
        return self._deadline.missed(f"the draw {self.id} goes on; call again with that id, or cancel_draw it", self.id)
