"""Holds what a trainer will really train on to what was recorded. `audit` cannot see that far."""

import asyncio
import logging
import uuid
from collections.abc import Iterable
from typing import Any, Literal

from . import _loop
from ._gap_faults import find_fault
from ._gap_tokens import joined, line_up
from ._gap_types import LogprobCheck, LogprobFault, Recorded, recorded
from .client import AsyncClient
from .errors import RollcageError
from .sync import Client
from .types import Row, Version

__all__ = ["LogprobCheck", "LogprobFault", "Recorded", "check_logprobs", "recorded"]

log = logging.getLogger("rollcage")

STORE_S = 10.0


def check_logprobs(
    rows: Iterable[Row | Recorded],
    logprobs: Iterable[Any],
    mask: Iterable[Any] | None = None,
    *,
    align: Literal["start", "end"] = "start",
    temperature: float | None = None,
    version: Version | None = None,
    updated: bool = False,
    quantized: bool = False,
    stop: bool | None = None,
    client: Client | AsyncClient | None = None,
) -> LogprobCheck:
    """Compares the trainer's logprobs and loss mask with the rows', and raises `LogprobFault` on a sure fault.

    `logprobs` and `mask` have a line for each row: lists, NumPy or torch. With `align="start"`, a line starts at the
    row's first response token, and any padding follows. With `"end"`, it ends at the last one, and padding or the
    prompt comes before.

    `temperature` is what the trainer divides its logits by, and `version` the name of its present weights. Once it has
    `updated` them, only their tokens can prove a fault. Until then all can, but for those of another version in a batch
    that also has this one.

    A fault raises before the first update, and is logged after it, unless `stop` says otherwise. A `quantized` engine
    is allowed a wider gap. With `client`, the result is stored for `report` and the viewer, which blocks for one call.
    """
    lines = line_up([recorded(row) if isinstance(row, Row) else row for row in rows], logprobs, mask, align)
    tokens = lines.tokens(temperature, version, updated)
    fault = find_fault(lines, tokens, temperature, quantized)
    parts = tokens.parts
    judged = sum(part.tokens for part in parts if part.present)
    check = LogprobCheck(*joined([part[3:] for part in parts]), judged, parts, fault)
    if client and lines:
        _store(check, client, version, lines[0].row.get("episode_id"))
    if fault and (not updated if stop is None else stop):
        raise LogprobFault(check)
    log.log(logging.ERROR if fault else logging.INFO, "%s", check)
    return check


def _store(check: LogprobCheck, client: Client | AsyncClient, version: Version | None, episode_id: str | None) -> None:
    """A failure must neither stop the training nor hide a fault."""
    body = {
        "id": uuid.uuid4().hex,
        "episode_id": episode_id,
        "version": version,
        "parts": [part._asdict() for part in check.parts],
        "fault": check.fault and check.fault._asdict(),
    }
    server = (client._client if isinstance(client, Client) else client)._server
    try:
        _loop.run(asyncio.wait_for(server.call("/rollouts/logprob_checks", body), STORE_S))
    except (RollcageError, asyncio.TimeoutError) as error:
        log.warning("the check of logprobs was not stored: %s", str(error) or "the server gave no answer")
