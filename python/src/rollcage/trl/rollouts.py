"""The `rollout_func`."""

import logging
import os
from collections.abc import Sequence
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path
from typing import Any, Literal, TypeVar

import torch.distributed as dist

from .. import _loop
from .._text_only import check_rows, check_server
from ..client import AsyncClient
from ..engine import EngineServer
from ..errors import RollcageError, TooFewGroups
from ..gap import LogprobFault, check_logprobs
from ..server import LocalServer
from ..types import Episode, Group, GroupOptions, Row, Sampling, Task
from .batch import ids_in, keep_unscored_out, task_of, to_batch
from .health import add_to_batch, add_to_each_log
from .logprob_gap import LogprobGap, as_trained, before_each_loss
from .model_engine import ModelEngine
from .settings import check, is_quantized, sampling_of

log = logging.getLogger("rollcage")

T = TypeVar("T")

RECHECK_STEPS = 10
# An episode has its own time limits, and a process that dies ends the wait at once.
LONGEST_WAIT = timedelta(days=30)


class Rollouts:
    """Runs an episode for each prompt, and gives TRL the one row that `rows` picks.

    At its first call it starts a server from `recipe` and `settings`, with the trainer's tokenizer. That samples from
    the trainer's model, `batch_size` calls at a time, unless `engine=URL` is among the settings. With `client`, it
    uses a running server instead.

    With `draw`, a training batch is of groups with a signal, which the server draws from the training data set's ids,
    in at most `max_groups` tries.

    With `check_logprobs`, a sure fault in the first batch stops the training. `quantized` is for an engine whose
    precision differs from the trainer's in a way that TRL does not show.
    """

    def __init__(
        self,
        recipe: str | os.PathLike[str] | None = None,
        *,
        rows: Literal["drawn", "main", "most_sampled"] = "drawn",
        draw: bool = False,
        max_groups: int | None = None,
        eval_sampling: Sampling | None = None,
        batch_size: int = 32,
        client: AsyncClient | None = None,
        check_logprobs: bool = True,
        quantized: bool = False,
        **settings: Any,
    ) -> None:
        if rows not in ("drawn", "main", "most_sampled"):
            raise ValueError('TRL takes one row an episode, so rows must be "drawn", "main" or "most_sampled"')
        if client and (recipe or settings):
            raise ValueError("a running server has its own settings, so give client alone")
        self.logprob_gap: LogprobGap | None = None
        """Between the recorded logprobs and the trainer's, on the first training batch."""
        self._recipe, self._settings, self._client = recipe, settings, client
        self._rows, self._eval_sampling = rows, eval_sampling or {}
        self._draws, self._max_groups = draw, max_groups
        self._pool: list[str] | None = None
        self._engine = None if client or settings.get("engine") else ModelEngine(batch_size)
        self._own_server = client is None
        self._checks, self._quantized = check_logprobs, quantized
        self._unchecked: list[Row] | None = None
        self._owned = ExitStack()
        self._trainer: Any = None
        self._processes: Any = None

    def __call__(self, prompts: Sequence[Any], trainer: Any) -> dict[str, list[Any]]:
        tasks = [task_of(prompt) for prompt in prompts]
        if trainer is not self._trainer:
            check(trainer, self._settings, own_server=self._own_server)
            keep_unscored_out(trainer)
            before_each_loss(trainer, self._check_logprobs)
            self._connect(trainer)
            self._trainer, self.logprob_gap, self._pool = trainer, None, None
        training = trainer.model.training
        options: GroupOptions = {
            "purpose": "train" if training else "eval",
            "sampling": {**sampling_of(trainer.args), **({} if training else self._eval_sampling)},
            "rows": self._rows,
            "metadata": {"step": trainer.state.global_step},
        }
        n = trainer.num_generations if training else trainer.num_generations_eval
        # TRL repeats each prompt, and can split a group between processes.
        whole = list(prompts) == [prompt for prompt in prompts[::n] for _ in range(n)]
        options["n"] = n if whole else 1
        if self._draws and training and not whole:
            raise RollcageError("draw needs whole groups: make each process's batch a multiple of num_generations")
        if self._draws and training:
            self._pool = self._pool or ids_in(trainer.train_dataset)
        episodes = self._run(tasks[:: options["n"]], options, trainer)
        if self._processes is not None and self._client:
            add_to_batch(trainer, self._client)
        if training:
            check_rows("TRL", (row for episode in episodes for row in episode.trajectories))

        unscored = [episode for episode in episodes if episode.advantage is None]
        if len(unscored) == len(episodes) > 1:
            log.warning("no episode of this batch has a reward; the first says: %s", unscored[0].detail)
        # A model that accepts images has a processor, which holds the tokenizer.
        tokenizer = getattr(trainer.processing_class, "tokenizer", trainer.processing_class)
        # An engine can fall behind at any step.
        is_due = self.logprob_gap is None or trainer.state.global_step % RECHECK_STEPS == 0
        if training and self._checks and is_due:
            self._unchecked = [row for episode in episodes for row in episode.trajectories[:1]]
        return to_batch(episodes, tokenizer.eos_token_id)

    @property
    def training_tokens(self) -> int | None:
        """What the trainer's own model has sampled for training, in dropped groups too. None with another engine."""
        return self._engine.training_tokens if self._engine else None

    def close(self) -> None:
        self._owned.close()

    def __enter__(self) -> "Rollouts":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _connect(self, trainer: Any) -> None:
        if trainer.args.world_size > 1 and self._processes is None:
            self._processes = dist.new_group(backend="gloo", timeout=LONGEST_WAIT)
        self._client = self._client or self._start(trainer)
        check_server("TRL", _loop.run(self._client.status()))
        if self._processes is None:
            add_to_each_log(trainer, self._client)
        self._quantized = any(self._from_everyone(self._quantized or (not self._engine and is_quantized(trainer))))

    def _check_logprobs(self) -> None:
        rows, self._unchecked, trainer = self._unchecked, None, self._trainer
        if rows is None:
            return
        # Its episodes have all run since the last update, so every token is of the present weights.
        own = check_logprobs(
            *as_trained(trainer, rows),
            temperature=trainer.temperature,
            version=trainer.state.global_step,
            quantized=self._quantized,
            stop=False,
            client=self._client,
        )
        if self.logprob_gap is not None:
            return
        # A process that stopped alone would leave the others waiting for its gradients.
        checks = self._from_everyone(own)
        if any(each.tokens for each in checks):
            self.logprob_gap = LogprobGap(own.mean, own.largest, own.tokens)
        for each in checks:
            if each.fault:
                raise LogprobFault(each)

    def _from_everyone(self, own: T) -> list[T]:
        if self._processes is None:
            return [own]
        every = [own] * dist.get_world_size(self._processes)
        dist.all_gather_object(every, own, self._processes)
        return every

    def _run(self, tasks: Sequence[Task], options: GroupOptions, trainer: Any) -> list[Episode]:
        client = self._client
        assert client
        step = trainer.state.global_step
        # TRL updates the weights between two calls. Only its first process sends them to vLLM, and it waits for none.
        self._wait_for_everyone()
        _loop.run(client.resume(step))
        # On a shared server, a late announcement would make the others' episodes stale.
        self._wait_for_everyone()
        draws = self._draws and options["purpose"] == "train"
        with _loop.running(self._draw(client, tasks, options) if draws else client.rollout(tasks, **options)) as groups:
            if self._engine:
                self._engine.serve_until(
                    groups, trainer.model, f"{trainer.args.seed} {trainer.args.process_index} {step}"
                )
            episodes = [episode for group in groups.result() for episode in group.episodes]
        self._wait_for_everyone()
        return episodes

    async def _draw(self, client: AsyncClient, tasks: Sequence[Task], options: GroupOptions) -> list[Group]:
        """TRL takes only a full batch, so its own tasks fill a short one."""
        try:
            return await client.draw(len(tasks), task_ids=self._pool, max_groups=self._max_groups, **options)
        except TooFewGroups as short:
            if not short.groups:
                raise
            log.warning("%s. The rest of this batch is not filtered.", short)
            return short.groups + await client.rollout(tasks[len(short.groups) :], **options)

    def _wait_for_everyone(self) -> None:
        """In a group of our own, since the trainer's gives up after `ddp_timeout`, which an episode can outlast."""
        if self._processes is not None:
            dist.barrier(self._processes)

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
        settings = {"images": "placeholder", **self._settings, "store": store, "model": store / "model"}
        if trainer.args.chat_template_kwargs:
            settings["template_args"] = trainer.args.chat_template_kwargs
        if self._engine:
            window = trainer.model.config.get_text_config().max_position_embeddings
            shim = EngineServer(
                self._engine.generate, context_length=window, logprobs_mode="tempered_logprobs", salts_cache=True
            )
            settings["engine"] = self._owned.enter_context(shim)
        client = self._owned.enter_context(LocalServer(self._recipe, **settings)).async_client()
        # Nobody waits for the groups that an earlier training left in the store. Only its sequel wants its rewards.
        _loop.run(client.cancel_all() if trainer.state.global_step else client.start_afresh())
        return client
