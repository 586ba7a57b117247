"""SkyRL's entry point, with our generator."""

import sys
from dataclasses import dataclass, field
from typing import Any

import ray
from skyrl.train.config import GeneratorConfig, SkyRLTrainConfig
from skyrl.train.entrypoints.main_base import BasePPOExp
from skyrl.train.fully_async_trainer import FullyAsyncRayPPOTrainer
from skyrl.train.trainer import RayPPOTrainer
from skyrl.train.utils import validate_cfg
from skyrl.train.utils.utils import initialize_ray

from .generator import Generator


@dataclass
class _GeneratorConfig(GeneratorConfig):
    rollcage: dict[str, Any] = field(default_factory=dict)


@dataclass
class Config(SkyRLTrainConfig):
    """SkyRL's configuration, with the arguments of `Generator` under `generator.rollcage`."""

    generator: _GeneratorConfig = field(default_factory=_GeneratorConfig)


class Experiment(BasePPOExp):
    """Uses the fully asynchronous trainer if `trainer.fully_async.enabled` is set."""

    _generator: Generator | None = None

    def get_generator(self, cfg: Any, tokenizer: Any, inference_engine_client: Any) -> Generator:
        self._generator = Generator(cfg, tokenizer, inference_engine_client, **cfg.generator.rollcage)
        return self._generator

    def get_trainer(self, cfg: Any, **parts: Any) -> Any:
        trainer = FullyAsyncRayPPOTrainer if cfg.trainer.fully_async.enabled else RayPPOTrainer
        return trainer(cfg=cfg, callbacks=[parts["generator"]], **parts)

    def run(self) -> None:
        try:
            super().run()
        finally:
            if self._generator:
                self._generator.close()


def _train(cfg: Config) -> None:
    Experiment(cfg).run()


def main() -> None:
    cfg = Config.from_cli_overrides([arg for arg in sys.argv[1:] if not arg.startswith("trainer.override_entrypoint=")])
    validate_cfg(cfg)
    initialize_ray(cfg)
    ray.get(ray.remote(num_cpus=1)(_train).remote(cfg))
