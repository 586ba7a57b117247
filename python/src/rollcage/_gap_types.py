"""What `check_logprobs` takes and gives."""

from typing import Any, Literal, NamedTuple

from typing_extensions import NotRequired, TypedDict

from .errors import RollcageError
from .types import Row, Version

Cause = Literal["mask", "shift", "temperature", "replica", "images", "weights", "not_finite"]


class Recorded(TypedDict):
    """The little of a row that the check reads. The arrays are lists, NumPy or torch, with no padding."""

    response_logprobs: Any
    response_mask: Any
    episode_id: NotRequired[str]
    version_spans: NotRequired[list[dict[str, Any]]]
    replica_spans: NotRequired[list[dict[str, Any]]]
    sampling: NotRequired[dict[str, Any]]
    logprobs_mode: NotRequired[str]
    has_images: NotRequired[bool]
    has_routes: NotRequired[bool]


def recorded(row: Row) -> Recorded:
    """Plain data, with no ids, routes or images, to send to wherever the trainer's logprobs are."""
    spans = row.model_dump(include={"version_spans", "replica_spans"})
    return {
        "response_logprobs": row.response_logprobs,
        "response_mask": row.response_mask,
        "episode_id": row.episode_id,
        "version_spans": spans["version_spans"],
        "replica_spans": spans["replica_spans"],
        "sampling": row.sampling,
        "logprobs_mode": row.logprobs_mode,
        "has_images": bool(row.images),
        "has_routes": row.routed_experts is not None,
    }


class Part(NamedTuple):
    """The tokens that one replica sampled with one version. `bias` is the mean of the trainer's less the recorded."""

    version: Version | None
    replica: str | None
    present: bool
    mean: float
    largest: float
    bias: float
    tokens: int


class Fault(NamedTuple):
    cause: Cause
    message: str


class LogprobCheck(NamedTuple):
    """The absolute gap over all trained tokens. `judged` counts those of the trainer's present weights."""

    mean: float
    largest: float
    bias: float
    tokens: int
    judged: int
    parts: list[Part]
    fault: Fault | None

    def __str__(self) -> str:
        gap = f"mean {self.mean:.2g}, largest {self.largest:.2g}, over {self.tokens} tokens"
        figures = f"gap between the trainer's logprobs and the recorded ones is: {gap}"
        return f"{self.fault.message}. The {figures}" if self.fault else f"the {figures}"


class LogprobFault(RollcageError):
    """The trainer would train on something other than what was sampled."""

    def __init__(self, check: LogprobCheck) -> None:
        super().__init__(check)
        self.check = check
