"""The asynchronous client. The synchronous one runs this on a thread."""

import asyncio
import logging
import os
import uuid
from collections.abc import AsyncIterator, Awaitable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import asdict
from typing import Any

from typing_extensions import Unpack

from ._deadline import Deadline
from ._draw import Draw
from ._health import PATIENCE_S as HEALTH_S
from ._health import Received, figures_of
from ._http import SILENCE_S, Server
from ._loop import CLEAN_UP_S
from ._shards import KNOWN_LOST_S, PATIENCE_S, call_all
from .errors import ApiError, GroupClosed, RollcageError, Timeout, TooFewGroups, Unreachable
from .session import AsyncSession
from .types import (
    Delivery,
    Fork,
    Group,
    GroupId,
    GroupOptions,
    GroupState,
    Purpose,
    SessionOptions,
    State,
    Status,
    Task,
    Version,
    Weights,
)

log = logging.getLogger("rollcage")

# These keep a request and its reply well inside the server's limits.
GROUPS_PER_REPLY = 16
IDS_PER_CALL = 1000

STILL_CANCELLING = "the server has not said that the groups' sandboxes have ended; cancel them again"

GroupRefs = Group | str | Iterable[Group | str]


def _ids(groups: GroupRefs) -> list[str]:
    every = [groups] if isinstance(groups, Group | str) else groups
    return [group if isinstance(group, str) else group.id for group in every]


def _named(task: Task | Fork) -> dict[str, Any]:
    if isinstance(task, Fork):
        return {"fork": asdict(task)}
    return {"task_id": task} if isinstance(task, str) else {"task": task}


def _closed(group: GroupState, task: Task | Fork, options: GroupOptions) -> Group:
    """Stands in its task's place, with nothing to train."""
    return Group(
        id=group.id,
        state=group.state,
        run_id="",
        task_id=str(task.get("id", "") if isinstance(task, Mapping) else _named(task).get("task_id", "")),
        purpose=options.get("purpose", "train"),
        metadata=dict(options.get("metadata", {})),
        baseline=None,
        reruns=0,
        episodes=[],
        sampled_tokens=0,
        delivered_tokens=0,
    )


class AsyncClient:
    """Talks to `rollcage serve`. A call that fails is repeated for `retry_s` seconds, which outlasts a restart.

    `gateways` are the shards to pause and resume. By default the server is asked for them. Groups come as MessagePack,
    or without `binary` as JSON. A call that waits takes `timeout_s`, and past it raises `Timeout`, which loses nothing.
    """

    def __init__(
        self,
        url: str = "http://127.0.0.1:8400",
        admin_key: str | None = None,
        *,
        gateways: Sequence[str] | None = None,
        retry_s: float = 120.0,
        binary: bool = True,
    ) -> None:
        self._key = (admin_key or os.environ.get("ROLLCAGE_ADMIN_KEY", "")).strip()
        if not self._key:
            raise RollcageError("give admin_key, or set ROLLCAGE_ADMIN_KEY")
        self._retry_s = retry_s
        self._server = Server(url, self._key, retry_s, binary=binary)
        self._gateways = gateways
        self._lost: set[str] = set()
        self._missed_pause: set[str] = set()
        self._cursors: dict[Purpose, int] = {"train": 0, "eval": 0}
        self._received = Received()

    async def status(self) -> Status:
        return Status.model_validate(await self._server.call("/rollouts"))

    async def submit(
        self,
        task: Task | Fork,
        *,
        id: str | None = None,
        timeout_s: float | None = None,
        **options: Unpack[GroupOptions],
    ) -> GroupId:
        """Gives the group's id, with its `state`. It waits while the server is full of groups that nobody has received.

        An `id` that follows from your step and prompt makes the call safe to repeat after your own restart.
        """
        deadline = Deadline(timeout_s)
        name = uuid.uuid4().hex if id is None else id
        group_id = GroupId(name)
        group_id.state = await deadline.until(
            lambda wait_s: self._offer(name, task, options, wait_s),
            lambda: deadline.missed(f"the server has not taken the group {name}: it is full, or does not answer", name),
        )
        return group_id

    async def receive(
        self, limit: int = GROUPS_PER_REPLY, *, timeout_s: float | None = None, purpose: Purpose = "train"
    ) -> list[Group]:
        """Waits for a finished group that this client has not had, and gives up to `limit`, or none on a timeout.

        A new client is given again all that were not acknowledged.
        """
        deadline = Deadline(timeout_s)
        while True:
            after = self._cursors[purpose]
            query = {"purpose": purpose, "after": after, "limit": limit, "wait_s": deadline.poll_s}
            delivery = await self._receive(query)
            # Another task has taken these meanwhile.
            if self._cursors[purpose] != after:
                continue
            self._cursors[purpose] = delivery.cursor
            if delivery.groups or deadline.has_passed:
                return delivery.groups

    async def wait(self, group_id: str, *, timeout_s: float | None = None) -> Group:
        """Waits for one group. It raises `GroupClosed` if that is acknowledged or cancelled."""
        deadline = Deadline(timeout_s)
        delivery = await deadline.until(
            lambda wait_s: self._collect([group_id], wait_s),
            lambda: deadline.missed(f"the group {group_id} has not come; wait again, or cancel it", group_id),
        )
        if delivery.closed:
            raise GroupClosed(group_id, delivery.closed[0].state)
        return delivery.groups[0]

    async def acknowledge(self, groups: GroupRefs) -> None:
        """They never come again. Call it once their update is safe, as after a checkpoint."""
        await self._close("/rollouts/acknowledge", _ids(groups))

    async def cancel(self, groups: GroupRefs, *, timeout_s: float | None = None) -> None:
        """Returns once their sandboxes have ended."""
        deadline, ids = Deadline(timeout_s), _ids(groups)
        await deadline.bound(self._close("/rollouts/cancel", ids), lambda: deadline.missed(STILL_CANCELLING, *ids))

    async def cancel_all(self, *, timeout_s: float | None = None) -> None:
        """Cancels every draw, and every group that is not acknowledged."""
        deadline = Deadline(timeout_s)
        cancelling = self._server.call("/rollouts/cancel", {"all": True})
        await deadline.bound(cancelling, lambda: deadline.missed(STILL_CANCELLING))

    async def start_afresh(self) -> None:
        """Drops what an earlier trainer left in the store: its groups, tasks' rewards, pause and weights' name."""
        await self._server.call("/rollouts/cancel", {"all": True, "forget_rewards": True})
        if any(shard.paused or shard.version is not None for shard in await self.weights()):
            await self.resume("unannounced")

    async def rollout(
        self,
        tasks: Iterable[Task | Fork],
        *,
        ids: Sequence[str] | None = None,
        timeout_s: float | None = None,
        **options: Unpack[GroupOptions],
    ) -> list[Group]:
        """Runs a group for each task, and gives them in the tasks' order.

        Without `ids`, they are acknowledged, or on an error cancelled. With `ids`, both are left to you, and the same
        call after a restart picks up the same groups: one that is acknowledged or cancelled has that `state`, and no
        episodes. After a `Timeout` the groups go on, and the same call with the error's `ids` picks them up.
        """
        if isinstance(tasks, str | Mapping):
            raise TypeError("tasks must be a list of tasks")
        every, deadline = list(tasks), Deadline(timeout_s)
        if ids is not None:
            if len(ids) != len(every) or len(set(ids)) != len(every):
                raise ValueError("ids must hold a different id for each task")
            return await self._run(dict(zip(ids, every, strict=True)), options, deadline, gives_closed=True)
        by_id = {uuid.uuid4().hex: task for task in every}
        try:
            groups = await self._run(by_id, options, deadline, gives_closed=False)
        except Timeout:
            raise
        except BaseException:
            # Shielded, since some frameworks go on cancelling a task at every await.
            await asyncio.shield(self._abandon(self.cancel(by_id, timeout_s=CLEAN_UP_S)))
            raise
        await self.acknowledge(groups)
        return groups

    async def draw(
        self,
        count: int,
        *,
        task_ids: Iterable[str] | None = None,
        max_groups: int | None = None,
        id: str | None = None,
        timeout_s: float | None = None,
        **options: Unpack[GroupOptions],
    ) -> list[Group]:
        """Gives `count` groups whose rewards differ, in the order that they started. The server picks their tasks.

        It raises `TooFewGroups` once it has tried `max_groups`. `id` is to this what `ids` are to `rollout`, and a
        `Timeout` has it as its only id.
        """
        if isinstance(task_ids, str):
            raise TypeError("task_ids must be a list of ids")
        draw = Draw(uuid.uuid4().hex if id is None else id, Deadline(timeout_s))
        pool = None if task_ids is None else list(task_ids)
        request = {"id": draw.id, "count": count, "task_ids": pool, "max_groups": max_groups, **options}
        try:
            await draw.bound(self._server.call("/rollouts/draws", request))
            ended = await draw.collect(self._receive, GROUPS_PER_REPLY)
            if id is None and (closed := next((each for each in ended if isinstance(each, GroupState)), None)):
                raise GroupClosed(closed.id, closed.state)
        except Timeout:
            raise
        except BaseException:
            if id is None:
                await asyncio.shield(self._abandon(self.cancel_draw(draw.id, timeout_s=CLEAN_UP_S)))
            raise
        groups = [each if isinstance(each, Group) else _closed(each, "", options) for each in ended]
        if id is None:
            await self.acknowledge(groups)
        if draw.error:
            raise TooFewGroups(draw.error, groups)
        return groups

    async def cancel_draw(self, id: str, *, timeout_s: float | None = None) -> None:
        """Stops the drawing, and cancels its groups."""
        deadline = Deadline(timeout_s)
        cancelling = self._server.call("/rollouts/cancel", {"draw": id})
        await deadline.bound(cancelling, lambda: deadline.missed(STILL_CANCELLING, id))

    async def health(
        self,
        groups: GroupRefs | None = None,
        *,
        purpose: Purpose = "train",
        prefix: str = "",
        timeout_s: float = HEALTH_S,
    ) -> dict[str, float]:
        """The figures of `rollcage report` for these groups, flat, as a logger takes them. Each name has the `prefix`.

        Without `groups`, they are for those of this `purpose` that the client has received since it last asked so.
        If the server cannot give them, it logs a warning and gives none.
        """
        ids = self._received.take(purpose) if groups is None else _ids(groups)
        return await figures_of(self._server, ids, prefix, timeout_s)

    def session(self, **options: Unpack[SessionOptions]) -> AsyncSession:
        """For `async with`: point your own agent at its `base_url`, and set its `reward`."""
        return AsyncSession(self._server, options)

    async def pause(self, *, timeout_s: float | None = None) -> list[Weights]:
        """Returns once no shard that answers is generating. Agents' calls wait."""
        deadline = Deadline(timeout_s)
        return await deadline.bound(
            self._pause(), lambda: deadline.missed("the pause is not complete; pause again before you change weights")
        )

    async def resume(self, version: Version) -> list[Weights]:
        """Announces the weights that the engines now hold. It needs no pause before it.

        A shard that missed the pause is not told, since it may have sampled during the update. It gets the next one.
        """
        every = await self._shards()
        shards = [shard for shard in every if shard.url not in self._missed_pause] or every
        resumed = await self._on_shards(shards, "/weights/resume", {"version": version})
        self._missed_pause = set()
        return list(resumed.values())

    async def weights(self) -> list[Weights]:
        """Those of the shards that answer."""
        return list((await self._on_shards(await self._shards(), "/weights", None)).values())

    @asynccontextmanager
    async def updating(self, version: Version, *, timeout_s: float | None = None) -> AsyncIterator[None]:
        """Pauses around a weight update. If that raises, the shards stay paused: the weights are then unknown."""
        await self.pause(timeout_s=timeout_s)
        yield
        await self.resume(version)

    async def _pause(self) -> list[Weights]:
        shards = await self._shards()
        # It can have to wait for a whole reply of an engine that does not stream.
        paused = await self._on_shards(shards, "/weights/pause", {}, silence_s=None)
        self._missed_pause = {shard.url for shard in shards} - paused.keys()
        if self._missed_pause:
            await self._server.call("/rollouts/leave_behind", {})
        return list(paused.values())

    async def _offer(self, group_id: str, task: Task | Fork, options: GroupOptions, wait_s: float) -> State | None:
        """None if the server is full."""
        try:
            reply = await self._server.call("/rollouts", {"id": group_id, **_named(task), **options, "wait_s": wait_s})
        except ApiError as error:
            if error.code != "queue_full":
                raise
            return None
        state = GroupState.model_validate(reply).state
        if state in ("acknowledged", "cancelled"):
            log.warning("the group %s is %s already, so it will not come", group_id, state)
        return state

    async def _receive(self, query: Mapping[str, Any]) -> Delivery:
        delivery = Delivery.model_validate(await self._server.call("/rollouts/receive", query))
        self._received.add(delivery.groups)
        for group in delivery.groups:
            if group.error:
                log.warning("the group %s of %r cannot be trained: %s", group.id, group.task_id, group.error)
        return delivery

    async def _collect(self, ids: Sequence[str], wait_s: float) -> Delivery | None:
        """None if there is no news of any."""
        delivery = await self._receive({"ids": ids[:IDS_PER_CALL], "limit": GROUPS_PER_REPLY, "wait_s": wait_s})
        return delivery if delivery.groups or delivery.closed else None

    async def _run(
        self, by_id: Mapping[str, Task | Fork], options: GroupOptions, deadline: Deadline, *, gives_closed: bool
    ) -> list[Group]:
        """Receives whenever the server is full, so that a batch can be larger than its queue."""
        unsent = list(by_id)[::-1]
        running: list[str] = []
        ended: dict[str, Group] = {}

        async def advance(wait_s: float) -> bool | None:
            if unsent and await self._offer(unsent[-1], by_id[unsent[-1]], options, 0 if running else wait_s):
                running.append(unsent.pop())
                return True
            if not running or not (delivery := await self._collect(running, wait_s)):
                return None
            for closed in delivery.closed:
                if not gives_closed:
                    raise GroupClosed(closed.id, closed.state)
                ended[closed.id] = _closed(closed, by_id[closed.id], options)
            ended.update((group.id, group) for group in delivery.groups)
            running[:] = [group_id for group_id in running if group_id not in ended]
            return True

        def late() -> Timeout:
            count = f"{len(by_id) - len(ended)} of {len(by_id)} groups have not come"
            return deadline.missed(f"{count}; call again with this error's ids, or cancel those", *by_id)

        while unsent or running:
            await deadline.until(advance, late)
        return [ended[group_id] for group_id in by_id]

    async def _abandon(self, cancelling: Awaitable[None]) -> None:
        """Its own failure must not hide the error that led to it."""
        with suppress(RollcageError):
            await cancelling

    async def _close(self, route: str, ids: Sequence[str]) -> None:
        for start in range(0, len(ids), IDS_PER_CALL):
            await self._server.call(route, {"ids": ids[start : start + IDS_PER_CALL]})

    async def _service_shards(self) -> list[str]:
        """Empty when the server is a gateway itself. Asked each time, since it can come back with other shards."""
        try:
            return (await self.status()).gateways
        except ApiError as error:
            if error.code != "not_found":
                raise
            return []

    async def _shards(self) -> list[Server]:
        urls = await self._service_shards() if self._gateways is None else self._gateways
        return [Server(url, self._key, self._retry_s) for url in dict.fromkeys(urls)] or [self._server]

    async def _on_shards(
        self, shards: Sequence[Server], route: str, body: Mapping[str, Any] | None, silence_s: float | None = SILENCE_S
    ) -> dict[str, Weights]:
        """Gives the replies by URL. A lost shard is left out only where a service will keep episodes away from it."""
        patience = {shard.url: KNOWN_LOST_S if shard.url in self._lost else PATIENCE_S for shard in shards}
        replies = await call_all(shards, route, body, silence_s, patience)
        lost = {url: reply for url, reply in replies.items() if isinstance(reply, Unreachable)}
        if lost and (len(lost) == len(shards) or not await self._service_shards()):
            raise next(iter(lost.values()))
        for error in lost.values():
            log.warning("%s went on without a shard: %s", route, error)
        self._lost = (self._lost - replies.keys()) | lost.keys()
        return {url: Weights.model_validate(reply) for url, reply in replies.items() if url not in lost}
