"""Compares recorded logprobs with the trainer's own."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from trl.trainer.utils import pad


class LogprobGap(NamedTuple):
    mean: float
    largest: float
    tokens: int


def logprob_gap(trainer: Any, batch: Mapping[str, list[Any]]) -> LogprobGap:
    """It pads the batch as the trainer does, and scores it with the function that the loss uses."""

    def padded(rows: list[list[Any]], side: str) -> torch.Tensor:
        return pad([torch.tensor(row) for row in rows], padding_side=side).to(trainer.accelerator.device)

    sides = [(batch["prompt_ids"], "left"), (batch["completion_ids"], "right")]
    ids = torch.cat([padded(rows, side) for rows, side in sides], dim=1)
    attended = torch.cat([padded([[1] * len(row) for row in rows], side) for rows, side in sides], dim=1)
    recorded, trained = padded(batch["logprobs"], "right"), padded(batch["env_mask"], "right").bool()
    with torch.no_grad():
        scored, *_ = trainer._get_per_token_logps_and_entropies(
            trainer.model, ids, attended, recorded.shape[1], trainer.args.per_device_train_batch_size
        )
    gaps = (scored - recorded).abs()[trained]
    return LogprobGap(float(gaps.mean()), float(gaps.max()), len(gaps)) if len(gaps) else LogprobGap(0, 0, 0)
