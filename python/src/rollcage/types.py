"""The rollout service's vocabulary. The server's /openapi.json describes each field."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypedDict

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from ._binary import FileBytes, Routes, file_bytes

Version = int | float | str
Purpose = Literal["train", "eval"]
RowRule = Literal["all", "main", "most_sampled", "drawn"]
State = Literal["running", "finished", "acknowledged", "cancelled"]
Task = str | Mapping[str, Any]
"""The id of a task in the recipe's file, or a whole task."""


@dataclass(frozen=True)
class Fork:
    """In place of a task: each episode replays the first `replies` of a stored one, and samples from there."""

    episode_id: str
    replies: int


class Sampling(TypedDict, total=False):
    temperature: float
    top_p: float
    top_k: int
    max_tokens: int


class Limits(TypedDict, total=False):
    turns: int
    tokens: int


class _EpisodeOptions(TypedDict, total=False):
    purpose: Purpose
    sampling: Sampling
    limits: Limits
    rows: RowRule
    max_staleness: int
    with_conversations: bool
    metadata: Mapping[str, Any]


class GroupOptions(_EpisodeOptions, total=False):
    """What is left out comes from the server's recipe."""

    n: int


class SessionOptions(_EpisodeOptions, total=False):
    """With `group_size`, the group can be received once so many of its sessions have ended."""

    group_id: str | int
    task_id: str | int
    group_size: int
    member: int
    lease_s: float
    call_rules: Sequence[Mapping[str, Any]]


class Reply(BaseModel):
    # A newer server may send more.
    model_config = ConfigDict(extra="allow", frozen=True)


class VersionSpan(Reply):
    start: int
    end: int
    version: Version | None


class ReplicaSpan(Reply):
    start: int
    end: int
    replica: str


class RowImage(Reply):
    """`start` and `end` are places in `prompt_ids + response_ids`. `data` is the file that the agent sent."""

    digest: str
    start: int
    end: int
    media_type: str
    width: int
    height: int
    data: FileBytes = Field(repr=False)


class Row(Reply):
    """One training row. The three `response_` lists have one length, with mask 0 and logprob 0 on context."""

    group_id: str
    episode_id: str
    attempt: int
    kind: str
    branch_reason: str | None
    prompt_ids: list[int]
    response_ids: list[int]
    response_mask: list[int]
    response_logprobs: list[float]
    version_spans: list[VersionSpan]
    min_version: Version | None
    max_version: Version | None
    num_turns: int
    sampling: dict[str, Any]
    logprobs_mode: str
    prefix_cache: str
    replica_spans: list[ReplicaSpan] = []
    """Which replica sampled each trained part of `response_ids`. Empty unless there are several."""
    routed_experts: Routes | None = None
    """uint8 or uint16, of shape [ids - 1, layers, top_k]. Entry t is for the pass that read id t."""
    images: list[RowImage] = []

    def __eq__(self, other: object) -> bool:
        """An array's own `==` gives no single answer."""
        if not isinstance(other, Row):
            return NotImplemented
        ours, theirs = dict(self), dict(other)
        return np.array_equal(ours.pop("routed_experts"), theirs.pop("routed_experts")) and ours == theirs


class SampledMessage(Reply):
    message: int
    """Its place in `messages`."""
    start: int
    """Where it starts in the row's `response_ids`."""


class Conversation(Reply):
    """A row as Chat Completions messages."""

    kind: str
    tools: list[Any]
    messages: list[dict[str, Any]]
    replies: list[SampledMessage] = []


class Exclusion(Reply):
    reason: str
    tokens: int


class Episode(Reply):
    """One that must not be trained, having no reward or being stale, has no advantage and no rows."""

    episode_id: str
    attempt: int
    session_id: str | None
    outcome: str
    detail: str | None
    reward: float | None
    reward_info: dict[str, Any] | None
    advantage: float | None
    staleness: int | None
    replies: int | None = None
    """How many the agent got, as a `Fork` counts them."""
    trajectories: list[Row]
    conversations: list[Conversation] | None = None
    excluded: list[Exclusion]
    warnings: list[dict[str, Any]] = []
    sampled_tokens: int
    delivered_tokens: int


class ForkSource(Reply):
    episode_id: str
    attempt: int
    replies: int


class Group(Reply):
    id: str
    state: State = "finished"
    """`rollout` gives one that was acknowledged or cancelled before with that state, and with no episodes."""
    run_id: str
    task_id: str
    purpose: Purpose
    metadata: dict[str, Any]
    forked_from: ForkSource | None = None
    baseline: float | None
    reruns: int
    error: str | None = None
    """Why it cannot be trained. It then has no rows and no advantages."""
    episodes: list[Episode]
    sampled_tokens: int
    delivered_tokens: int

    @model_validator(mode="before")
    @classmethod
    def _give_rows_their_images(cls, group: Any) -> Any:
        """A reply has each file once, beside the episodes. The rows that show it share its bytes."""
        if not isinstance(group, dict) or "images" not in group:
            return group
        group = dict(group)
        files = {digest: {**file, "data": file_bytes(file["data"])} for digest, file in group.pop("images").items()}

        def filled(row: dict[str, Any]) -> dict[str, Any]:
            return {**row, "images": [{**place, **files.get(place["digest"], {})} for place in row.get("images", [])]}

        episodes = [{**each, "trajectories": list(map(filled, each["trajectories"]))} for each in group["episodes"]]
        return {**group, "episodes": episodes}


class GroupState(Reply):
    id: str
    state: State


class GroupId(str):
    """A submitted group's id, with its `state` at that time. One that is acknowledged or cancelled will not come."""

    state: State

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        """A checkpoint gets plain text, which `torch.load` takes."""
        return str, (str(self),)


class DrawState(Reply):
    state: Literal["drawing", "complete", "short", "cancelled"]
    error: str | None
    group_ids: list[str]


class SessionState(Reply):
    id: str
    session_id: str
    base_url: str
    gateway: str | None
    """Its shard, or None if the server is its own gateway."""
    group_id: str
    episode_id: str
    member: int
    outcome: str | None
    """None until it has ended."""
    reward: float | None
    detail: str | None


class Delivery(Reply):
    groups: list[Group]
    closed: list[GroupState]
    cursor: int
    draw: DrawState | None = None


class Status(Reply):
    """`groups` counts those in each state. `gateways` is empty when the server is its own gateway."""

    model: str
    context_length: int
    images: bool = False
    """The model is shown images, so rows can have them."""
    routed_experts: bool = False
    n: int
    max_pending: int
    task_count: int
    gateways: list[str]
    groups: dict[str, int]


class Weights(Reply):
    paused: bool
    version: Version | None
    resumes: int


def delivered_share(groups: Iterable[Group]) -> float:
    """The share of sampled tokens that the groups' rows train. With none sampled, none is missing."""
    counts = [(group.delivered_tokens, group.sampled_tokens) for group in groups]
    sampled = sum(count for _, count in counts)
    return sum(count for count, _ in counts) / sampled if sampled else 1.0
