"""Holds the trainer's own logprobs to the recorded ones. No callback comes between that pass and the update."""

from typing import Any

from skyrl.backends.skyrl_train.inference_servers.utils import VLLM_LOGPROBS_MODE

from .._step_check import StepCheck
from ..types import Sampling

RECORDED = "rollcage_recorded"
"""A key of the generator's output, which SkyRL slices and joins with the rest."""


def check_each_step(trainer: Any, check: StepCheck, sampling: Sampling) -> None:
    convert, forward = trainer.convert_to_training_input, trainer.fwd_logprobs_values_reward
    skips = trainer._skip_policy_forward
    of_every_row = {"sampling": sampling, "logprobs_mode": VLLM_LOGPROBS_MODE}

    def convert_with_rows(output: Any, uids: list[str]) -> Any:
        batch = convert(output, uids)
        # `merge_stepwise_output` keeps only SkyRL's own keys, and so loses the versions.
        batch.metadata[RECORDED] = output.get(RECORDED) or [
            {"response_logprobs": logprobs, "response_mask": mask, **of_every_row}
            for logprobs, mask in zip(output["rollout_logprobs"], output["loss_masks"], strict=True)
        ]
        return batch

    def forward_and_check(batch: Any) -> Any:
        rows = batch.metadata.pop(RECORDED)
        batch = forward(batch)
        if batch.get("action_log_probs") is not None:
            # Rows of padding come last. A response is padded on its left.
            scored, masks, kept = (
                batch[name][: len(rows)] for name in ("action_log_probs", "loss_mask", "response_mask")
            )
            lines = ([line[keep.bool()] for line, keep in zip(each, kept, strict=True)] for each in (scored, masks))
            trainer.all_metrics.update(check(rows, *lines, step=trainer.global_step))
            if skips(batch):
                batch["action_log_probs"] = None
        return batch

    trainer.convert_to_training_input, trainer.fwd_logprobs_values_reward = convert_with_rows, forward_and_check
    trainer._skip_policy_forward = lambda batch: check.has_run and skips(batch)
