"""Puts the health figures among verl's own metrics. It takes none from a manager, so its classes are changed."""

from functools import cache
from typing import Any

from verl.trainer.ppo.ray_trainer import RayPPOTrainer
from verl.trainer.ppo.v1.trainer_base import PPOTrainer

from .._health import PREFIX
from ..types import Purpose

PREFIXES = {"train": PREFIX, "eval": f"val-aux/{PREFIX}"}


def _figures(trainer: Any, purpose: Purpose) -> dict[str, float]:
    """Empty under another manager."""
    manager = getattr(trainer, "agent_loop_manager", None) or getattr(trainer, "async_rollout_manager", None)
    health = getattr(manager, "rollcage_health", None)
    return health(purpose, PREFIXES[purpose]) if health else {}


def _add_to_validation(trainer_class: Any) -> None:
    validate = trainer_class._validate

    def validate_with_health(trainer: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return {**validate(trainer, *args, **kwargs), **_figures(trainer, "eval")}

    trainer_class._validate = validate_with_health


@cache
def log_health_v1() -> None:
    compute = PPOTrainer._compute_metrics

    def compute_with_health(trainer: Any, batch: Any, metrics: dict[str, Any], *args: Any, **kwargs: Any) -> None:
        compute(trainer, batch, metrics, *args, **kwargs)
        metrics.update(_figures(trainer, "train"))

    PPOTrainer._compute_metrics = compute_with_health
    _add_to_validation(PPOTrainer)


@cache
def log_health_legacy() -> None:
    update = RayPPOTrainer._update_actor

    def update_with_health(trainer: Any, batch: Any) -> Any:
        output = update(trainer, batch)
        # It has a list for each metric, of a value from each worker.
        output.meta_info["metrics"].update({name: [value] for name, value in _figures(trainer, "train").items()})
        return output

    RayPPOTrainer._update_actor = update_with_health
    _add_to_validation(RayPPOTrainer)
