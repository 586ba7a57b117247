"""What the trainer's loss will see of each row, for `check_logprobs`."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import dropwhile
from typing import Any, NamedTuple

import torch

from ..types import Row


class LogprobGap(NamedTuple):
    mean: float
    largest: float
    tokens: int


def before_each_loss(trainer: Any, action: Callable[[], None]) -> None:
    """Only then are the masks final, with whatever a subclass of the trainer does to them."""
    compute_loss = trainer.compute_loss

    def compute_after(*args: Any, **kwargs: Any) -> Any:
        action()
        return compute_loss(*args, **kwargs)

    trainer.compute_loss = compute_after


def as_trained(trainer: Any, rows: Sequence[Row]) -> tuple[list[Row], list[torch.Tensor], list[torch.Tensor]]:
    """The rows, with their logprobs and loss masks. TRL has shuffled them, so they are found again by their ids."""

    def key(prompt: list[int], completion: list[int]) -> tuple[tuple[int, ...], ...]:
        is_padding = trainer._tokenizer.pad_token_id.__eq__
        return tuple(dropwhile(is_padding, prompt)), tuple(dropwhile(is_padding, reversed(completion)))

    waiting = defaultdict(list)
    for row in rows:
        waiting[key(row.prompt_ids, row.response_ids)].append(row)
    found, logprobs, masks = [], [], []
    for batch in trainer._buffered_inputs:
        prompts, completions = batch["prompt_ids"].tolist(), batch["completion_ids"].tolist()
        trained = batch["completion_mask"] * batch.get("tool_mask", 1)
        for prompt, completion, scored, mask in zip(prompts, completions, _score(trainer, batch), trained, strict=True):
            # TRL cuts short a row that it has masked whole.
            if (same := waiting[key(prompt, completion)]) and len(same[-1].response_ids) <= len(completion):
                found.append(same.pop())
                logprobs.append(scored)
                masks.append(mask)
    return found, logprobs, masks


def _score(trainer: Any, batch: dict[str, Any]) -> torch.Tensor:
    """With the function that the loss uses, but no dropout, which is no fault."""
    ids = torch.cat([batch["prompt_ids"], batch["completion_ids"]], dim=1)
    attended = torch.cat([batch["prompt_mask"], batch["completion_mask"]], dim=1)
    modes = [(module, module.training) for module in trainer.model.modules()]
    trainer.model.eval()
    try:
        with torch.no_grad():
            width = batch["completion_ids"].shape[1]
            return trainer._get_per_token_logps_and_entropies(trainer.model, ids, attended, width)[0]
    finally:
        for module, training in modes:
            module.training = training
