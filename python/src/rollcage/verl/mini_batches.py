"""Makes the v1 trainer's mini-batches hold `ppo_mini_batch_size` groups, however many rows those have.

verl cuts a batch after a fixed number of rows. One row too many then gets an optimizer step to itself.
"""

import math
from functools import cache
from typing import Any

from verl.trainer.ppo.padding_utils import upsample_batch_to_divisible_size
from verl.trainer.ppo.v1.trainer_base import PPOTrainer


def _mini_batches(trainer: Any, batch: Any) -> list[list[str]]:
    """The keys of each one's real rows. A batch that has lost groups is still shared out evenly."""
    by_group: dict[str, list[str]] = {}
    for key, tag in zip(batch.keys, batch.tags, strict=True):
        if not tag.get("is_padding"):
            # A key is GROUP_EPISODE_ROW.
            by_group.setdefault(key.rsplit("_", 2)[0], []).append(key)
    groups = list(by_group.values())
    count = math.ceil(len(groups) / trainer.config.actor_rollout_ref.actor.ppo_mini_batch_size)
    return [[key for group in groups[at::count] for key in group] for at in range(count)]


@cache
def cut_between_groups(manager_class: type) -> None:
    """For trainers with this manager. verl has no hook here and shows a manager no trainer, so the class is changed."""
    balance, update = PPOTrainer._balance_batch, PPOTrainer._update_actor

    def balance_each(trainer: Any, batch: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(trainer.agent_loop_manager, manager_class):
            return balance(trainer, batch, *args, **kwargs)
        parts = [batch.select_keys(keys) for keys in _mini_batches(trainer, batch)]
        # Any multiple of verl's own size divides among its ranks and micro-batches.
        settings = trainer.config.actor_rollout_ref
        usual = settings.actor.ppo_mini_batch_size * settings.rollout.n
        size = usual * math.ceil(max(map(len, parts)) / usual)
        padded = [upsample_batch_to_divisible_size(part, size, trainer.tokenizer.eos_token_id) for part in parts]
        balanced = [balance(trainer, part, *args, **kwargs) for part in padded]
        # A rank gets one stretch of the batch, which must hold its share of each mini-batch in turn.
        ranks = max(trainer.actor_rollout_wg._dispatch_info["actor"]) + 1
        by_rank = zip(*(part.chunk(ranks) for part in balanced), strict=True)
        return type(batch).concat([share for shares in by_rank for share in shares])

    def update_each(trainer: Any, batch: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(trainer.agent_loop_manager, manager_class):
            return update(trainer, batch, *args, **kwargs)
        workers = trainer.actor_rollout_wg
        send = workers.update_actor

        def send_resized(batch: Any) -> Any:
            # `global_batch_size`, by which some losses are divided, stays the number of episodes.
            batch.extra_info["mini_batch_size"] = len(batch) // len(_mini_batches(trainer, batch))
            return send(batch)

        workers.update_actor = send_resized
        try:
            return update(trainer, batch, *args, **kwargs)
        finally:
            workers.update_actor = send

    PPOTrainer._balance_batch, PPOTrainer._update_actor = balance_each, update_each
