"""Baselines over episodes. Theirs count a missing reward, and slime's count rows."""

from statistics import fmean, stdev
from typing import Any

from .samples import REPORT

# Their own.
EPSILON = 1e-6


def post_process_rewards(args: Any, samples: list[Any]) -> tuple[list[float], list[float]]:
    """For `--custom-reward-post-process-path`. Gives each row's reward, and what it is trained with."""
    votes: dict[int, dict[int, float]] = {}
    for sample in samples:
        if sample.metadata[REPORT]["scored"]:
            votes.setdefault(sample.group_index, {})[sample.rollout_id] = sample.reward
    scales = {group: _scale(args, list(rewards.values())) for group, rewards in votes.items()}

    def trained(sample: Any) -> float:
        if not sample.metadata[REPORT]["scored"]:
            return 0.0
        baseline, spread = scales[sample.group_index]
        return float(sample.reward - baseline) / spread

    return [sample.reward for sample in samples], [trained(sample) for sample in samples]


def _scale(args: Any, rewards: list[float]) -> tuple[float, float]:
    if not args.rewards_normalization:
        return 0.0, 1.0
    divides = args.grpo_std_normalization and args.advantage_estimator != "reinforce_plus_plus_baseline"
    return fmean(rewards), stdev(rewards) + EPSILON if divides and len(rewards) > 1 else 1.0
