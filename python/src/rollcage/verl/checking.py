"""Holds the trainer's own logprobs to the recorded ones. verl has no hook there, so its classes are changed."""

from functools import cache
from typing import Any

from verl.trainer.ppo.ray_trainer import RayPPOTrainer
from verl.trainer.ppo.v1.trainer_base import PPOTrainer
from verl.utils.transferqueue_utils import KVBatchMeta, tq
from verl.workers.utils.padding import response_from_nested

from .._step_check import StepCheck
from .loop import RECORDED
from .plan import bypasses


def _check_of(manager: Any) -> StepCheck | None:
    """None under another manager."""
    return getattr(manager, "rollcage_check", None)


@cache
def check_v1() -> None:
    compute = PPOTrainer._compute_old_log_prob

    def compute_and_check(trainer: Any, batch: Any, metrics: dict[str, Any]) -> Any:
        result = compute(trainer, batch, metrics)
        check, bypass = _check_of(trainer.agent_loop_manager), bypasses(trainer.config)
        if not check or (bypass and check.has_run):
            return result
        if bypass:
            temperature = trainer.config.actor_rollout_ref.rollout.temperature
            settings = {"calculate_entropy": False, "compute_loss": False, "temperature": temperature}
            trainer.actor_rollout_wg.compute_log_prob(
                KVBatchMeta(keys=batch.keys, tags=batch.tags, partition_id=batch.partition_id, extra_info=settings)
            )
        fields = ["extra_fields", "response_mask", "log_probs" if bypass else "old_log_probs"]
        data = tq.kv_batch_get(keys=batch.keys, partition_id=batch.partition_id, select_fields=fields)
        masks = data["response_mask"]
        scored = response_from_nested(data["log_probs"], masks) if bypass else data["old_log_probs"]
        # A padding row has the extra fields of the row that it was made from.
        rows = [
            None if tag.get("is_padding") else extra.get(RECORDED)
            for tag, extra in zip(batch.tags, data["extra_fields"], strict=True)
        ]
        metrics.update(check(rows, scored.unbind(), masks.unbind(), step=trainer.global_steps))
        return result

    PPOTrainer._compute_old_log_prob = compute_and_check


@cache
def check_legacy() -> None:
    compute, update = RayPPOTrainer._compute_old_log_prob, RayPPOTrainer._update_actor

    def compute_and_check(trainer: Any, batch: Any) -> Any:
        result = compute(trainer, batch)
        if check := _check_of(getattr(trainer, "async_rollout_manager", None)):
            masks = batch.batch["response_mask"]
            lengths = batch.batch["attention_mask"][:, -masks.shape[1] :].sum(1).tolist()
            scored, masks = (
                [line[:length] for line, length in zip(lines, lengths, strict=True)]
                for lines in (result[0].batch["old_log_probs"], masks)
            )
            # A response can begin with the end of a long prompt.
            check(batch.non_tensor_batch[RECORDED], scored, masks, step=trainer.global_steps, align="end")
        return result

    def check_and_update(trainer: Any, batch: Any) -> Any:
        check = _check_of(getattr(trainer, "async_rollout_manager", None))
        if check and not check.has_run:
            trainer._compute_old_log_prob(batch)
        return update(trainer, batch)

    RayPPOTrainer._compute_old_log_prob, RayPPOTrainer._update_actor = compute_and_check, check_and_update
