"""The `rollout_func`."""

import logging
import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal

from .. import _loop
from ..client import AsyncClient
from ..engine import EngineServer
from ..errors import RollcageError
from ..server import LocalServer
from ..types import Episode, GroupOptions, Sampling
from .batch import task_of, to_batch
from .logprob_gap import LogprobGap, logprob_gap
from .model_engine import ModelEngine

log = logging.getLogger("rollcage")

# Half precision stays well below this. Other weights, or another temperature, do not.
SUSPICIOUS_GAP = 0.1
RECHECK_STEPS = 10


def _sampling(args: Any) -> Sampling:
    if args.repetition_penalty != 1 or args.min_p or args.generation_kwargs:
        raise RollcageError("repetition_penalty, min_p and generation_kwargs cannot be recorded, so leave them unset")
    sampling: Sampling = {"temperature": args.temperature, "top_p": args.top_p, "top_k": args.top_k or -1}
    return {**sampling, "max_tokens": args.max_completion_length} if args.max_completion_length else sampling


class Rollouts:
    """Runs an episode for each prompt, and gives TRL the one row that `rows` picks.

    At its first call it starts a server from `recipe` and `settings`, with the trainer's tokenizer. That samples from
    the trainer's model, `batch_size` calls at a time, unless `engine=URL` is among the settings. With `client`, it
    uses a running server instead.
    """

    def __init__(
        self,
        recipe: str | os.PathLike[str] | None = None,
        *,
        rows: Literal["main", "most_sampled"] = "main",
        eval_sampling: Sampling | None = None,
        batch_size: int = 32,
        client: AsyncClient | None = None,
        **settings: Any,
    ) -> None:
        if rows not in ("main", "most_sampled"):
            raise ValueError('TRL takes one row an episode, so rows must be "main" or "most_sampled"')
        if client and (recipe or settings):
            raise ValueError("a running server has its own settings, so give client alone")
        self.logprob_gap: LogprobGap | None = None
        """Between the recorded logprobs and the trainer's, on the first training batch."""
        self._recipe, self._settings, self._client = recipe, settings, client
        self._rows, self._eval_sampling = rows, eval_sampling or {}
        self._engine = None if client or settings.get("engine") else ModelEngine(batch_size)
        self._owned = ExitStack()

    def __call__(self, prompts: Sequence[Any], trainer: Any) -> dict[str, list[Any]]:
        training = trainer.model.training
        options: GroupOptions = {
            "purpose": "train" if training else "eval",
            "sampling": _sampling(trainer.args) if training else {**_sampling(trainer.args), **self._eval_sampling},
            "rows": self._rows,
            "metadata": {"step": trainer.state.global_step},
        }
        n = trainer.num_generations if training else trainer.num_generations_eval
        # TRL repeats each prompt, and can split a group between processes.
        whole = list(prompts) == [prompt for prompt in prompts[::n] for _ in range(n)]
        options["n"] = n if whole else 1
        episodes = self._run(prompts[:: options["n"]], options, trainer)

        unscored = [episode for episode in episodes if episode.advantage is None]
        if len(unscored) == len(episodes) > 1:
            log.warning("no episode of this batch has a reward; the first says: %s", unscored[0].detail)
        if unscored and len(trainer.reward_funcs) > 1:
            log.warning("your other reward functions must give None where `episode.advantage` is None")
        batch = to_batch(episodes, trainer.processing_class.eos_token_id)
        # Another process's engine can fall behind at any step.
        recheck = not self._engine and trainer.state.global_step % RECHECK_STEPS == 0
        if training and (self.logprob_gap is None or recheck):
            gap = logprob_gap(trainer, batch)
            self.logprob_gap = self.logprob_gap or gap
            level = logging.WARNING if gap.mean > SUSPICIOUS_GAP else logging.INFO
            log.log(level, "the trainer's logprobs differ from the recorded ones: %s", gap)
        return batch

    def close(self) -> None:
        self._owned.close()

    def __enter__(self) -> "Rollouts":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, prompts: Sequence[Any], options: GroupOptions, trainer: Any) -> list[Episode]:
        tasks = [task_of(prompt) for prompt in prompts]
        client = self._client = self._client or self._start(trainer)
        step = trainer.state.global_step
        # TRL updates the weights between two calls. Only its first process sends them to vLLM, and it waits for none.
        trainer.accelerator.wait_for_everyone()
        _loop.run(client.resume(step))
        with _loop.running(client.rollout(tasks, **options)) as groups:
            if self._engine:
                self._engine.serve_until(
                    groups, trainer.model, f"{trainer.args.seed} {trainer.args.process_index} {step}"
                )
            return [episode for group in groups.result() for episode in group.episodes]

    def _start(self, trainer: Any) -> AsyncClient:
        if self._engine and (trainer.use_vllm or trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled):
            raise RollcageError('with vLLM, FSDP or DeepSpeed, use vllm_mode="server" and give its URL as engine=URL')
        if not self._engine and not (trainer.use_vllm and trainer.args.vllm_mode == "server"):
            raise RollcageError('nothing would update that engine\'s weights: set use_vllm=True and vllm_mode="server"')
        store = Path(self._settings.get("store") or Path(trainer.args.output_dir, "rollcage"))
        if trainer.args.world_size > 1:
            store /= f"rank-{trainer.args.process_index}"
        store.mkdir(mode=0o700, parents=True, exist_ok=True)
        # The gateway must encode as the trainer does, even where that has changed its template or added tokens.
        for part in (trainer.processing_class, trainer.model.config, trainer.model.generation_config):
            part.save_pretrained(store / "model")
        settings = {**self._settings, "store": store, "model": store / "model"}
        if self._engine:
            window = trainer.model.config.get_text_config().max_position_embeddings
            shim = EngineServer(
                self._engine.generate, context_length=window, logprobs_mode="tempered_logprobs", salts_cache=True
            )
            settings["engine"] = self._owned.enter_context(shim)
        client = self._owned.enter_context(LocalServer(self._recipe, **settings)).async_client()
        # Nobody waits for what an earlier, interrupted training left in the store.
        _loop.run(client.cancel_all())
        return client
