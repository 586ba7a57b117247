"""Between TRL's batches and our tasks and episodes."""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from datasets import Dataset

from ..errors import RollcageError
from ..types import Episode, Task


def dataset(tasks: Iterable[Task]) -> Dataset:
    """TRL shows a `rollout_func` only the `prompt` column, so that holds each task, or its id, as JSON."""
    if isinstance(tasks, str):
        raise TypeError("tasks must be a list of tasks, or of ids from the recipe's tasks file")
    return Dataset.from_dict({"prompt": [json.dumps(task if isinstance(task, str) else dict(task)) for task in tasks]})


def task_of(prompt: Any) -> Task:
    try:
        task = json.loads(prompt)
    except (TypeError, ValueError):
        task = None
    if not isinstance(task, str | dict):
        raise RollcageError(f"make the trainer's data set with rollcage.trl.dataset; this prompt is {prompt!r:.100}")
    return task


def ids_in(data: Any) -> list[str]:
    """Those of a data set that `dataset` made."""
    tasks = [task_of(prompt) for prompt in data["prompt"]]
    if not (ids := [task for task in tasks if isinstance(task, str)]) or len(ids) < len(tasks):
        raise RollcageError("with draw, the training data set must hold ids of the server's tasks, and no whole task")
    return ids


def to_batch(episodes: Sequence[Episode], eos_id: int) -> dict[str, list[Any]]:
    """A row for each episode. One that has none gets a token with no loss, since TRL takes no empty completion."""
    rows = [episode.trajectories[0] if episode.trajectories else None for episode in episodes]
    return {
        "prompt_ids": [row.prompt_ids if row else [eos_id] for row in rows],
        "completion_ids": [row.response_ids if row else [eos_id] for row in rows],
        "logprobs": [row.response_logprobs if row else [0.0] for row in rows],
        "env_mask": [row.response_mask if row else [0] for row in rows],
        "episode": list(episodes),
    }


def keep_unscored_out(trainer: Any) -> None:
    """TRL leaves an episode out of the baseline only if every reward function gives None, so the others' are erased."""
    calculate = trainer._calculate_rewards

    def calculate_scored(inputs: Sequence[Any], *args: Any, **kwargs: Any) -> torch.Tensor:
        rewards = calculate(inputs, *args, **kwargs)
        unscored = torch.tensor([each["episode"].advantage is None for each in inputs], device=rewards.device)
        return rewards.masked_fill(trainer.accelerator.gather(unscored)[:, None], torch.nan)

    trainer._calculate_rewards = calculate_scored


def reward(episode: Sequence[Episode], log_metric: Callable[[str, float], None], **_: Any) -> list[float | None]:
    """The grader's reward. For an episode that must not be trained it is None, which TRL keeps out of the baseline."""
    sampled = sum(each.sampled_tokens for each in episode)
    turns = [row.num_turns for each in episode for row in each.trajectories]
    log_metric("rollcage/delivered_share", sum(each.delivered_tokens for each in episode) / sampled if sampled else 1)
    log_metric("rollcage/unscored_share", sum(each.advantage is None for each in episode) / len(episode))
    log_metric("rollcage/turns", sum(turns) / max(len(turns), 1))
    return [None if each.advantage is None else each.reward for each in episode]
