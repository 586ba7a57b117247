"""Puts the health figures among TRL's own metrics."""

from typing import Any

from .. import _loop
from .._health import PREFIX
from ..client import AsyncClient
from ..types import Purpose


def _figures(trainer: Any, client: AsyncClient) -> tuple[Purpose, dict[str, float]]:
    mode: Purpose = "train" if trainer.model.training else "eval"
    return mode, _loop.run(client.health(purpose=mode, prefix=PREFIX))


def add_to_each_log(trainer: Any, client: AsyncClient) -> None:
    """For one process. The figures are over all that has run since the last log, such as a whole evaluation."""
    log = trainer.log

    def log_with_health(*args: Any, **kwargs: Any) -> None:
        mode, figures = _figures(trainer, client)
        for name, value in figures.items():
            trainer._metrics[mode][name].append(value)
        log(*args, **kwargs)

    trainer.log = log_with_health


def add_to_batch(trainer: Any, client: AsyncClient) -> None:
    """For several processes, whose servers can be their own. TRL averages these, and a mean of intervals is none."""
    for name, value in _figures(trainer, client)[1].items():
        if not name.endswith(("_low", "_high")):
            trainer._log_metric(name, value)
