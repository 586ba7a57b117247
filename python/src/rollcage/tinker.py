"""Tinker's sampler as an engine, and rows as `Datum`s."""

import logging
from collections.abc import Iterable, Sequence

import tinker

from . import _loop
from ._text_only import check_rows, check_server
from .client import AsyncClient
from .engine import EngineRequest, Generation
from .errors import RollcageError
from .gap import LogprobCheck, check_logprobs
from .sync import Client
from .types import Group, Row, Version

log = logging.getLogger("rollcage")


class Sampler:
    """Give `generate` to an `EngineServer`.

    `version` names the client's weights. It must be None for an `inflight` client, whose weights change under it.
    """

    def __init__(self, client: tinker.SamplingClient, version: Version | None) -> None:
        self.swap(client, version)

    def swap(self, client: tinker.SamplingClient, version: Version | None) -> None:
        """Later calls use these weights. Running ones finish on the old weights and keep their version."""
        # One assignment, so that no thread sees a client with another's version.
        self._current = (client, version)

    async def generate(self, request: EngineRequest) -> Generation:
        client, version = self._current
        params = tinker.SamplingParams(
            max_tokens=request.max_tokens,
            temperature=request.temperature,
            top_p=request.top_p,
            top_k=request.top_k or -1,
            stop=request.stop_ids,
        )
        response = await client.sample(tinker.ModelInput.from_ints(request.prompt_ids), 1, params)
        (sequence,) = response.sequences
        if sequence.logprobs is None:
            raise RollcageError("Tinker returned a sample with no logprobs")
        return Generation(sequence.tokens, sequence.logprobs, version=version)


def to_datums(groups: Iterable[Group], *, any_sampling: bool = False) -> list[tinker.Datum]:
    """One for each row, in order, for the `importance_sampling` and `ppo` losses.

    Those losses score the plain distribution, so a row sampled from any other is refused unless `any_sampling` is set.
    """
    rows = _trained_rows(groups)
    check_rows("Tinker", (row for row, _ in rows))
    if not any_sampling:
        for row, _ in rows:
            _require_plain_sampling(row)
    return [_datum(row, advantage) for row, advantage in rows]


class Checker:
    """Make it at the start, where it refuses a server that records routed experts. Call it before each `optim_step`.

    A sure fault raises `LogprobFault` at the first call, and is logged at later ones.
    """

    def __init__(self, client: Client | AsyncClient, *, quantized: bool = False) -> None:
        status = client.status() if isinstance(client, Client) else _loop.run(client.status())
        check_server("Tinker", status)
        self._client, self._quantized, self._updated = client, quantized, False

    def __call__(
        self,
        groups: Iterable[Group],
        data: Sequence[tinker.Datum],
        output: tinker.ForwardBackwardOutput,
        version: Version | None,
    ) -> LogprobCheck | None:
        """`data` is what `to_datums` made of `groups`, and `output` what the weights of `version` gave for it."""
        if not all("logprobs" in each for each in output.loss_fn_outputs):
            log.warning("Tinker returned no logprobs, so they were not checked")
            return None
        check = check_logprobs(
            [row for row, _ in _trained_rows(groups)],
            [each["logprobs"].to_numpy() for each in output.loss_fn_outputs],
            [datum.loss_fn_inputs["advantages"].to_numpy() for datum in data],
            align="end",
            temperature=1,
            version=version,
            updated=self._updated,
            quantized=self._quantized,
            client=self._client,
        )
        self._updated |= check.tokens > 0
        return check


def _trained_rows(groups: Iterable[Group]) -> list[tuple[Row, float]]:
    """Each with its advantage."""
    rows = []
    for group in groups:
        if group.purpose != "train":
            raise RollcageError(f"the group {group.id} is for {group.purpose}, and must not be trained on")
        for episode in group.episodes:
            if episode.advantage is not None:
                rows += [(row, episode.advantage) for row in episode.trajectories]
    return rows


def _require_plain_sampling(row: Row) -> None:
    temperature, top_p, top_k = (row.sampling[key] for key in ("temperature", "top_p", "top_k"))
    if temperature != 1 or top_p != 1 or top_k > 0:
        raise RollcageError(
            f"the group {row.group_id} was sampled with temperature {temperature}, top_p {top_p} and top_k {top_k}, "
            "which Tinker's losses do not account for: sample with 1, 1 and -1, or pass any_sampling=True"
        )


def _datum(row: Row, advantage: float) -> tinker.Datum:
    ids = row.prompt_ids + row.response_ids
    # Position i predicts token i + 1, so the first token is no target.
    on_prompt = [0.0] * (len(row.prompt_ids) - 1)
    return tinker.Datum(
        model_input=tinker.ModelInput.from_ints(ids[:-1]),
        loss_fn_inputs={
            "target_tokens": _tensor(ids[1:], "int64"),
            "logprobs": _tensor(on_prompt + row.response_logprobs, "float32"),
            # These losses take no mask: an advantage of 0 is what keeps context out.
            "advantages": _tensor(on_prompt + [advantage if kept else 0.0 for kept in row.response_mask], "float32"),
        },
    )


def _tensor(values: list[int] | list[float], dtype: "tinker.TensorDtype") -> tinker.TensorData:
    return tinker.TensorData(data=values, dtype=dtype, shape=[len(values)])
