"""slime's and Miles's own flags, rollout manager and loss, on a CPU. SGLang and Megatron are left out."""

import argparse
import asyncio
import importlib.abc
import importlib.util
import inspect
import os
import shlex
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock, patch

import httpx
import pytest
import ray
import torch

CHECKOUT = Path(__file__).parents[3]
# Megatron's and SGLang's own flags, as their parsers would leave them.
NOT_THEIRS = {
    **dict.fromkeys(["tensor_model_parallel_size", "pipeline_model_parallel_size", "context_parallel_size"], 1),
    **{"sglang_dp_size": 1, "sglang_server_concurrency": 512},
    **{"sglang_speculative_algorithm": None, "sglang_router_policy": None},
}


class _NeedsGpu(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name, *_):
        if name.partition(".")[0] in ("sglang", "megatron"):
            return importlib.util.spec_from_loader(name, self, is_package=True)

    def create_module(self, spec):
        return MagicMock(__path__=[], __spec__=spec, __name__=spec.name)

    def exec_module(self, module):
        pass


def load(name):
    variable = f"{name.upper()}_SOURCE"
    source = Path(os.environ.get(variable) or Path(sys.prefix, "sources", name))
    if not (source / name).is_dir():
        pytest.skip(f"scripts/fetch-slime.sh has not fetched {name}, and {variable} does not name a checkout")
    sys.path.append(str(source))
    sys.meta_path.append(_NeedsGpu())
    from megatron.core import mpu

    for part in ("tensor_model", "context", "data"):
        getattr(mpu, f"get_{part}_parallel_rank").return_value = 0
        getattr(mpu, f"get_{part}_parallel_world_size").return_value = 1


def parser_of(name):
    add_flags = getattr(import_module(f"{name}.utils.arguments"), f"get_{name}_extra_args_provider")()
    return add_flags(argparse.ArgumentParser())


def parse(name, flags):
    """The recipe's flags and then these, through their parser and their checks."""
    arguments = import_module(f"{name}.utils.arguments")
    words = [*shlex.split((CHECKOUT / "configs/slime/quickstart.args").read_text()), *map(str, flags)]
    with patch.object(sys, "argv", ["train.py", *words]):
        args = parser_of(name).parse_args()
        early = vars(arguments._pre_parse_mode()) if name == "slime" else {}
    args = argparse.Namespace(**{**NOT_THEIRS, **early, **vars(args), "rank": 0, "world_size": 1})
    getattr(arguments, f"{name}_validate_args")(args)
    return args


def _free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Router:
    """SGLang's real router, with which the trainers register each server."""

    def __init__(self):
        self.port = _free_port()
        self._url = f"http://127.0.0.1:{self.port}/workers"
        flags = f"--host 127.0.0.1 --port {self.port} --prometheus-host 127.0.0.1 --prometheus-port {_free_port()}"
        command = [sys.executable, "-m", "sglang_router.launch_router", *flags.split(), "--log-level", "error"]
        self._process = subprocess.Popen(
            [*command, "--disable-health-check"], env={**os.environ, "HF_HUB_OFFLINE": "1"}
        )

    def _until(self, is_done):
        for _ in range(1200):
            try:
                if is_done(listed := {each["url"]: each["id"] for each in httpx.get(self._url).json()["workers"]}):
                    return listed
            except httpx.TransportError:
                pass
            time.sleep(0.05)
        raise TimeoutError("the router's workers did not change")

    def set(self, workers):
        wanted, listed = {worker.url for worker in workers}, self._until(lambda _: True)
        for url in wanted - listed.keys():
            httpx.post(self._url, json={"url": url, "worker_type": "regular"}).raise_for_status()
        for url in listed.keys() - wanted:
            httpx.delete(f"{self._url}/{listed[url]}").raise_for_status()
        self._until(lambda listed: listed.keys() == wanted)

    def close(self):
        self._process.kill()
        self._process.wait()


class Trainer:
    """Their `RolloutManager`, in this process, which starts no servers."""

    def __init__(self, name, args):
        self.name, self.args = name, args
        module = import_module("slime.ray.rollout" if name == "slime" else "miles.ray.rollout.rollout_manager")
        servers = ({}, []) if name == "slime" else {}
        with patch.object(module, "start_rollout_servers", return_value=servers), patch.object(module, "Lock"):
            self.manager = module.RolloutManager.__ray_actor_class__(args, None)
        self.ranks = args.actor_num_gpus_per_node
        layout = {"dp_size": self.ranks, "cp_size": 1, "vpp_size": 1, "microbatch_group_size_per_vp_stage": 1}
        self.manager.set_train_parallel_config(layout)
        self.logged = {}

    @contextmanager
    def _logging(self):
        tracker = "slime.observability.logging_utils" if self.name == "slime" else "miles.utils.tracking_utils.tracking"
        with patch(f"{tracker}.log", lambda _, metrics, **__: self.logged.update(metrics)):
            yield

    def _call(self, method, rollout_id):
        with self._logging():
            result = method(rollout_id)
            return asyncio.run(result) if inspect.iscoroutine(result) else result

    def evaluate(self, rollout_id):
        self._call(self.manager.eval, rollout_id)

    def shards(self, rollout_id):
        """What each data-parallel rank receives."""
        result = self._call(self.manager.generate, rollout_id)
        return [ray.get(box.inner) for box in (result if self.name == "slime" else result["data_ref"])]

    def rows(self, rollout_id):
        rows = [
            SimpleNamespace(**{key: shard[key][at] for key in _OF_A_ROW if key in shard})
            for shard in self.shards(rollout_id)
            for at in range(len(shard["tokens"]))
        ]
        for row in rows:
            for key in ("tokens", "loss_masks", "rollout_log_probs"):
                setattr(row, key, torch.as_tensor(getattr(row, key)).tolist())
        return sorted(rows, key=lambda row: row.rollout_ids)

    def step(self, rollout_id, rows, score, optimizer):
        """The hooks in the order of their `train_one_step`, around their own loss. Gives each row's loss."""
        load_function = import_module(f"{self.name}.utils.misc").load_function
        if hook := self.args.custom_megatron_before_train_step_hook_path:
            load_function(hook)(self.args, rollout_id, 0, None, optimizer, None)
        losses = [self._loss(row, torch.tensor(score(row))) for row in rows]
        optimizer.step()
        return losses

    def _loss(self, row, logprobs):
        mask = torch.tensor(row.loss_masks)
        batch = {
            "unconcat_tokens": [torch.tensor(row.tokens)],
            "total_lengths": [len(row.tokens)],
            "response_lengths": [row.response_lengths],
            "loss_masks": [mask],
            "rollout_mask_sums": torch.tensor([float(row.rollout_mask_sums)]),
            "advantages": [torch.full_like(logprobs, float(row.rewards))],
            "rollout_log_probs": [torch.tensor(row.rollout_log_probs)],
            "log_probs": [logprobs],
        }
        forward = {"log_probs": [logprobs], "entropy": [torch.zeros_like(logprobs)]}
        if self.name == "slime":
            module, forward = import_module("slime.backends.megatron_utils.loss"), (None, forward)
        else:
            module = import_module("miles.backends.training_utils.loss_hub.losses")
            parallel = import_module("miles.backends.training_utils.parallel")
            alone = parallel.GroupInfo(rank=0, size=1, group=None)
            parallel.set_parallel_state(parallel.ParallelState(*[alone] * 8))

        def mean(values):
            return (values * mask).sum() / max(row.rollout_mask_sums, 1)

        with (
            patch.object(module, "get_log_probs_and_entropy", return_value=forward),
            torch._dynamo.config.patch(disable=True),
        ):
            return float(module.policy_loss_function(self.args, batch, torch.zeros(1, 1, 1), mean)[0])


_OF_A_ROW = (
    *("tokens", "response_lengths", "loss_masks", "rollout_log_probs", "rewards", "truncated", "rollout_ids"),
    *("rollout_mask_sums", "rollout_routed_experts", "multimodal_train_inputs", "weight_versions"),
)
