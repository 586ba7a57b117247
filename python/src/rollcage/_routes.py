"""Routed experts for a placeholder, since a trainer stacks every row's and needs one shape."""

from typing import Any

import numpy as np

from ._model_config import model_config
from .errors import RollcageError
from .types import Group


def made_up_routes(layers: int, top_k: int) -> Any:
    """`[1, layers, top_k]`. A layer's experts differ, as Megatron needs, and slime takes all zeros for a failure."""
    return np.tile(np.arange(top_k, dtype=np.uint8), (1, layers, 1))


class RouteFiller:
    def __init__(self, model: str) -> None:
        self._model = model
        self._shape: tuple[int, ...] | None = None

    def note(self, group: Group) -> None:
        """Engines differ on whether dense layers count, so real routes say it best."""
        for episode in group.episodes:
            for row in episode.trajectories:
                if row.routed_experts is not None:
                    self._shape = row.routed_experts.shape[1:]

    def position(self) -> Any:
        self._shape = self._shape or self._configured_shape()
        return made_up_routes(*self._shape)

    def _configured_shape(self) -> tuple[int, int]:
        config = model_config(self._model)
        try:
            return config["num_hidden_layers"], config["num_experts_per_tok"]
        except KeyError as error:
            raise RollcageError(f"no episode has had routed experts yet, and config.json lacks {error}") from error
