"""For trainers that compute their own baselines: what each episode gives them, so that theirs equal ours."""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Any, cast, get_args

from .errors import RollcageError
from .types import Episode, Group, Row, RowRule


@dataclass(frozen=True)
class Entry:
    """With no rows, the trainer gets a placeholder that has no loss."""

    episode: Episode
    rows: list[Row]
    reward: float
    scored: bool
    """If not, `reward` is the mean of the group's real ones, which it therefore does not move."""
    dispensable: bool
    """Leaving it out is better than a placeholder, which narrows the standard deviation."""


def entries(group: Group) -> list[Entry]:
    training = group.purpose == "train"
    rewards = [None if training and episode.advantage is None else episode.reward for episode in group.episodes]
    real = [reward for reward in rewards if reward is not None]
    return [
        Entry(
            episode,
            rows=[row for row in episode.trajectories if reward is not None and any(row.response_mask)],
            reward=fmean(real or [0.0]) if reward is None else reward,
            scored=reward is not None,
            # Both trainers give a group of one the baseline 0, which would turn its reward into an advantage.
            dispensable=training and reward is None and len(real) > 1,
        )
        for episode, reward in zip(group.episodes, rewards, strict=True)
    ]


def row_rule(rule: Any, *, one_row_because: str | None) -> RowRule:
    """Which rows to drop is never chosen for the user."""
    if rule is not None and rule not in get_args(RowRule):
        raise RollcageError(f"rows must be one of {', '.join(get_args(RowRule))}, not {rule!r}")
    if one_row_because and rule in (None, "all"):
        raise RollcageError(f"{one_row_because}, an episode has one row: set rows to drawn, main or most_sampled")
    return cast(RowRule, rule or "all")


def refuse_unsupported(reasons: Mapping[str, Any]) -> None:
    """Raises with each reason whose value is true."""
    if found := [reason for reason, applies in reasons.items() if applies]:
        raise RollcageError("Rollcage cannot honour this configuration: " + "; ".join(found))


def truncates(sampling: Any) -> bool:
    """vLLM's processed logprobs are then over the kept tokens, and a trainer's are over all of them."""
    return bool(sampling.top_p < 1 or (sampling.top_k or 0) > 0)


def server_settings(given: Mapping[str, Any], derived: Mapping[str, Any]) -> dict[str, Any]:
    """The user's settings, with those that follow from the trainer's configuration and so must not be given."""
    sampling = [phase + name for phase in ("", "eval_") for name in ("temperature", "top_p", "top_k")]
    taken = {*derived, *sampling, "n", "gateway"}
    if clashes := sorted(taken.intersection(given)):
        raise RollcageError(f"{', '.join(clashes)} cannot be set for Rollcage: the trainer's configuration decides")
    return {**given, **derived}
