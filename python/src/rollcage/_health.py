"""Gets the health figures of groups. The server works them out, as it does for `report`."""

import asyncio
import logging
from collections import deque
from collections.abc import Iterable

from ._http import Server
from .types import Episode, Group, Purpose

log = logging.getLogger("rollcage")

PREFIX = "rollcage/health/"
"""Under which the adapters log them."""
PATIENCE_S = 30.0
# As many as the server takes.
MOST_GROUPS = 100_000


def group_id_of(episode: Episode | str) -> str:
    return (episode if isinstance(episode, str) else episode.episode_id).rpartition("-")[0]


class Received:
    """The ids of the groups that have come, until their figures are asked for."""

    def __init__(self) -> None:
        self._ids: dict[Purpose, deque[str]] = {"train": deque(maxlen=MOST_GROUPS), "eval": deque(maxlen=MOST_GROUPS)}

    def add(self, groups: Iterable[Group]) -> None:
        for group in groups:
            self._ids[group.purpose].append(group.id)

    def take(self, purpose: Purpose) -> list[str]:
        """One at a time, so that none is lost which another thread adds meanwhile."""
        ids = self._ids[purpose]
        return [ids.popleft() for _ in range(len(ids))]


async def figures_of(server: Server, ids: list[str], prefix: str, timeout_s: float) -> dict[str, float]:
    if not ids:
        return {}
    try:
        reply = await asyncio.wait_for(server.call("/rollouts/health", {"ids": list(dict.fromkeys(ids))}), timeout_s)
        return {prefix + name: float(value) for name, value in reply["figures"].items()}
    except Exception as error:
        # No chart is worth a training run.
        log.warning("there are no health figures this time: %s", str(error) or "the server gave no answer")
        return {}
