"""Trains with SkyRL. Give its own entry point `trainer.override_entrypoint=rollcage.skyrl`."""

from .experiment import Config, Experiment, main
from .generator import Generator

__all__ = ["Config", "Experiment", "Generator", "main"]
