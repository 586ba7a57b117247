"""Trains with slime or Miles. Their `--...-path` flags name these functions; see configs/slime/quickstart.args."""

from .logprobs import before_train_step, keep_logprobs, tis_function
from .rewards import post_process_rewards
from .rollout import generate, generate_rollout

__all__ = [
    "before_train_step",
    "generate",
    "generate_rollout",
    "keep_logprobs",
    "post_process_rewards",
    "tis_function",
]
