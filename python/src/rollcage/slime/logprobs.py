"""Holds the trainer's logprobs to the recorded ones, just before each update.

Only the hook for importance weights is given them in both frameworks, a micro-batch at a time. It runs in the
trainer's processes, which know neither the rows nor the server, so a Ray actor beside the server compares them.
"""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from importlib import import_module
from typing import Any

from .._quantized import serves_quantized
from ..errors import RollcageError
from ..gap import Recorded, check_logprobs, recorded
from ..server import LocalServer
from ..sync import Client
from ..types import Row
from .frameworks import is_miles, their

ACTOR = "rollcage-logprobs"
# train_async.py samples one rollout ahead, and Miles can hold back another.
ROLLOUTS_KEPT = 3

Line = tuple[Any, Any, Any]
"""What the trainer has of a row: the recorded logprobs, its own, and its mask."""


def _key(logprobs: Any) -> bytes:
    """The hook is told nothing else that tells rows apart."""
    return hashlib.sha256(logprobs.tobytes()).digest()


def records_of(args: Any, rows: Iterable[Row]) -> dict[bytes, Recorded]:
    import torch

    # Miles then rounds the recorded logprobs as the model does.
    is_rounded = getattr(args, "true_on_policy_mode", False) and (args.bf16 or args.fp16)
    dtype = (torch.bfloat16 if args.bf16 else torch.float16) if is_rounded else torch.float32
    return {_key(torch.tensor(row.response_logprobs, dtype=dtype).float().numpy()): recorded(row) for row in rows}


class Checker:
    def __init__(self, url: str, admin_key: str, temperature: float, quantized: bool, is_in_step: bool) -> None:
        self._client = Client(url, admin_key)
        self._temperature, self._quantized, self._is_in_step = temperature, quantized, is_in_step
        self._rollouts: dict[int, dict[bytes, Recorded]] = {}
        self._first_step: tuple[int, int] | None = None
        self._version: str | None = None

    def announce(self, version: str) -> None:
        self._version = version

    def add(self, rollout_id: int, rows: dict[bytes, Recorded]) -> None:
        self._rollouts = dict([*self._rollouts.items(), (rollout_id, rows)][-ROLLOUTS_KEPT:])

    def check(self, rollout_id: int, step_id: int, lines: Sequence[Line]) -> None:
        trained = [line for line in lines if line[2].any()]
        rows = [self._rollouts[rollout_id].get(_key(line[0])) for line in trained]
        if None in rows:
            raise RollcageError("the trainer has rollout_log_probs that no row has: a hook or a filter changed them")
        if not rows:
            return
        # Each data-parallel rank comes with its own rows. A step with no trained token changes no weights.
        self._first_step = self._first_step or (rollout_id, step_id)
        updated = self._first_step != (rollout_id, step_id)
        check_logprobs(
            [row for row in rows if row],
            [line[1] for line in trained],
            [line[2] for line in trained],
            temperature=self._temperature,
            version=self._version if self._is_in_step or not updated else None,
            updated=updated,
            quantized=self._quantized,
            client=self._client,
        )


def is_quantized(args: Any) -> bool:
    """On either side."""
    engine = {name: getattr(args, f"sglang_{name}", None) for name in ("quantization", "kv_cache_dtype")}
    return any(getattr(args, name, None) for name in ("fp8", "fp4")) or serves_quantized(args.hf_checkpoint, engine)


def start_checker(args: Any, server: LocalServer, quantized: bool | None) -> Callable[..., None]:
    """Gives a function that calls a method of it. The server listens on this machine alone."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    # Otherwise the weights that give the trainer's logprobs are not the newest that the engines hold.
    is_in_step = args.update_weights_interval == 1 and not args.keep_old_actor
    quantized = is_quantized(args) if quantized is None else quantized
    actor = (
        ray.remote(Checker)
        .options(name=ACTOR, num_cpus=0, scheduling_strategy=here)
        .remote(server.url, server.admin_key, args.rollout_temperature, quantized, is_in_step)
    )
    return lambda method, *values: ray.get(getattr(actor, method).remote(*values))


_kept: list[Line] = []


def before_train_step(args: Any, rollout_id: int, step_id: int, model: Any, optimizer: Any, scheduler: Any) -> None:
    """For `--custom-megatron-before-train-step-hook-path`. No hook lies between a step's loss and its update."""
    import ray

    _kept.clear()
    if optimizer is None:
        return
    update = getattr(optimizer.step, "unchecked", optimizer.step)

    def check_and_update(*values: Any, **options: Any) -> Any:
        if lines := [tuple(part.float().cpu().numpy() for part in line) for line in _kept]:
            _kept.clear()
            ray.get(ray.get_actor(ACTOR).check.remote(rollout_id, step_id, lines))
        return update(*values, **options)

    vars(check_and_update)["unchecked"] = update
    optimizer.step = check_and_update


def keep_logprobs(args: Any, **batch: Any) -> None:
    """Call it from a `--custom-tis-function-path` of your own, with all of its arguments."""
    given = (batch["rollout_log_probs"], batch["train_log_probs"])
    whole = [[_whole(args, batch, at, part.detach()) for at, part in enumerate(parts)] for parts in given]
    if _speaks_for_its_rows(args, batch):
        _kept.extend(zip(*whole, batch["loss_masks"], strict=True))


def _whole(args: Any, batch: dict[str, Any], at: int, part: Any) -> Any:
    if args.context_parallel_size == 1:
        return part
    gather = their(args, "backends.megatron_utils.cp_utils", "backends.training_utils.cp_utils").all_gather_with_cp
    padded = (args.qkv_format, batch["max_seq_lens"][at]) if batch.get("max_seq_lens") else ()
    return gather(part, batch["total_lengths"][at], batch["response_lengths"][at], *padded).detach()


def _speaks_for_its_rows(args: Any, batch: dict[str, Any]) -> bool:
    """The ranks that split a layer or a sequence all have the same rows."""
    if is_miles(args):
        return bool(batch["parallel_state"].tp.rank == batch["parallel_state"].cp.rank == 0)
    mpu = import_module("megatron.core").mpu
    return bool(mpu.get_tensor_model_parallel_rank() == mpu.get_context_parallel_rank() == 0)


def tis_function(args: Any, **batch: Any) -> Any:
    """For `--custom-tis-function-path`. The loss is what it would be without it, with or without `--use-tis`."""
    keep_logprobs(args, **batch)
    if not args.use_tis:
        return batch["pg_loss"], batch["loss_masks"], {}
    loss = their(args, "backends.megatron_utils.loss", "backends.training_utils.loss_hub.corrections")
    return loss.vanilla_tis_function(args=args, **batch)
