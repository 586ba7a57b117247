"""Stands between verl's trainer and its own manager, since only here is it known what forms a group, and what for."""

import copy
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from verl.experimental.agent_loop import AgentLoopManager
from verl.trainer.ppo.v1 import AgentLoopManagerTQ
from verl.utils import tensordict_utils

from .._dataset_rows import TASK_COLUMN, task_of
from .._step_check import StepCheck
from ..types import GroupOptions, Purpose
from .checking import check_legacy, check_v1
from .health import log_health_legacy, log_health_v1
from .mini_batches import cut_between_groups
from .plan import plan_of, sampling_of
from .service import Service

# Each episode in flight holds one call open.
MAX_CALLS = 100_000


class Manager:
    """Submits each prompt as a group, so a refused row stops the trainer. In a worker it would only be logged."""

    def __init__(self, config: Any, llm_client: Any, **others: Any) -> None:
        plan = plan_of(config)
        if config.trainer.use_v1:
            cut_between_groups(Manager)
            check_v1()
            log_health_v1()
        else:
            check_legacy()
            log_health_legacy()
        self._config = config
        self._rows = plan.rows
        self._service_name = f"rollcage-{uuid.uuid4().hex}"
        # On the trainer's node, where the recipe's paths are.
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        actor = ray.remote(Service).options(
            name=self._service_name, num_cpus=0, max_concurrency=MAX_CALLS, scheduling_strategy=here
        )
        self._service = actor.remote(plan, llm_client, needs_reward=config.trainer.use_v1)
        client = ray.get(self._service.start.remote())
        temperature = config.actor_rollout_ref.rollout.temperature
        self.rollcage_check = (
            StepCheck(client, temperature=temperature, quantized=plan.quantized) if plan.checks_logprobs else None
        )

        for_workers = copy.deepcopy(config)
        loops = Path(__file__).with_name("agent_loop.yaml")
        for_workers.actor_rollout_ref.rollout.agent.agent_loop_config_path = str(loops)
        stock = AgentLoopManagerTQ if config.trainer.use_v1 else AgentLoopManager
        self._stock = stock.create(config=for_workers, llm_client=llm_client, **others)

    @classmethod
    def create(cls, config: Any, llm_client: Any, **others: Any) -> "Manager":
        return cls(config, llm_client, **others)

    def generate_sequences(self, prompts: Any) -> Any:
        return self._start_v1(prompts) if self._config.trainer.use_v1 else self._run_legacy(prompts)

    def rollcage_health(self, purpose: Purpose, prefix: str) -> dict[str, float]:
        """Of the groups that have finished since the last call, also those that verl has dropped."""
        return dict(ray.get(self._service.health.remote(purpose, prefix)))

    def close(self) -> None:
        """Without this, the server ends with the trainer's process."""
        ray.get(self._service.stop.remote())

    def _start_v1(self, prompts: Any) -> None:
        """The batch has each prompt once. Workers put the rows into verl's TransferQueue later."""
        validating = bool(tensordict_utils.get(prompts, "validate", False))
        names = ("raw_prompt", "extra_info", "reward_model", "data_source", TASK_COLUMN, "__rollout_n__")
        columns = {name: tensordict_utils.get(prompts, name) for name in names if name in prompts}
        rows = [{name: column[at] for name, column in columns.items()} for at in range(len(prompts))]
        sizes = [int(row.get("__rollout_n__", self._values(validating).n)) for row in rows]
        batch = prompts.copy()
        for name, column in self._routing(self._submit(rows, sizes, validating)).items():
            tensordict_utils.assign_non_tensor_stack(batch, name, column)
        self._stock.generate_sequences(batch)

    def _run_legacy(self, prompts: Any) -> Any:
        """The batch has a prompt once for each of its episodes, and all with one uid."""
        columns = prompts.non_tensor_batch
        places: dict[str, list[int]] = {}
        for at, uid in enumerate(columns["uid"]):
            places.setdefault(uid, []).append(at)
        rows = [{name: column[each[0]] for name, column in columns.items()} for each in places.values()]
        submitted = self._submit(rows, [len(each) for each in places.values()], prompts.meta_info.get("validate"))
        group_of = dict(zip(places, submitted, strict=True))
        added = self._routing([group_of[uid] for uid in columns["uid"]])
        added["session_id"] = [places[uid].index(at) for at, uid in enumerate(columns["uid"])]
        batch = copy.copy(prompts)
        batch.non_tensor_batch = {**columns, **{name: np.array(each, dtype=object) for name, each in added.items()}}
        output = self._stock.generate_sequences(batch)

        # Of a training batch, the timings are all that this trainer logs for a manager.
        report = output.non_tensor_batch
        sampled = report["sampled_tokens"].sum()
        share = report["delivered_tokens"].sum() / sampled if sampled else 1.0
        output.meta_info["timing"]["rollcage/delivered_share"] = float(share)
        output.meta_info["timing"]["rollcage/scored_share"] = float(report["scored"].mean())
        return output

    def _values(self, validating: bool | None) -> Any:
        rollout = self._config.actor_rollout_ref.rollout
        return rollout.val_kwargs if validating else rollout

    def _submit(self, rows: Sequence[Mapping[str, Any]], sizes: Sequence[int], validating: bool | None) -> list[str]:
        options: GroupOptions = {
            "purpose": "eval" if validating else "train",
            "sampling": sampling_of(self._values(validating)),
            "rows": self._rows,
        }
        work = [(task_of(row, row["raw_prompt"]), {**options, "n": n}) for row, n in zip(rows, sizes, strict=True)]
        return list(ray.get(self._service.submit.remote(work)))

    def _routing(self, group_ids: list[str]) -> dict[str, list[Any]]:
        """The columns that lead a worker to our agent loop, and the loop to its group."""
        return {
            "agent_name": ["rollcage"] * len(group_ids),
            "rollcage_service": [self._service_name] * len(group_ids),
            "rollcage_group": group_ids,
        }
