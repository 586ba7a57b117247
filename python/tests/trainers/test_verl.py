"""verl's own trainers, workers, balancer and TransferQueue on a local Ray. Only the GPU's parts are scripted."""

import inspect
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

# Ray reads these on import. The second keeps it on loopback.
os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", HF_HUB_OFFLINE="1")

import datasets
import numpy as np
import pytest
import ray
import torch
import transfer_queue as tq
from hydra import compose, initialize_config_dir, initialize_config_module
from omegaconf import OmegaConf, open_dict
from planned import (
    EXPERTS,
    SETTINGS,
    planned,
    report_of,
    routed_versions,
    true_logprobs,
    write_model_with_config,
    write_rows,
)
from support import END, assert_exact, text_of
from tiny_vision import IMAGE, LOOKING_AGENT, SECOND, Seeing, write_vision_model
from verl.protocol import DataProto
from verl.trainer.ppo.padding_utils import upsample_batch_to_divisible_size
from verl.trainer.ppo.ray_trainer import RayPPOTrainer, compute_advantage
from verl.trainer.ppo.utils import Role, create_rl_dataset, need_critic, need_reference_policy
from verl.trainer.ppo.v1 import get_trainer_cls
from verl.utils import tensordict_utils
from verl.utils.config import omega_conf_to_dataclass, validate_config
from verl.utils.dataset.rl_dataset import collate_fn
from verl.utils.import_utils import load_class_from_fqn
from verl.utils.skip import SkipManager
from verl.utils.transferqueue_utils import _meta_to_realdata
from verl.workers.engine_workers import TrainingWorker
from verl.workers.rollout.llm_server import FullyAsyncLLMServerClient, LLMServerClient
from verl.workers.rollout.router import GlobalRequestLoadBalancer

from rollcage import LogprobFault, RollcageError
from rollcage._dataset_rows import task_of
from rollcage.server import find_command
from rollcage.verl.plan import plan_of

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]
ROLLOUT = "actor_rollout_ref.rollout"
REPLAY = f"{ROLLOUT}.enable_rollout_routing_replay"
REPLAY_MODE = "actor_rollout_ref.actor.megatron.router_replay.mode"
CORRECTION = "algorithm.rollout_correction"
MESSAGES = [{"role": "system", "content": "Be good."}, {"role": "user", "content": "Follow the plan 1."}]


def recipe(name, **changes):
    with initialize_config_dir(str(ROOT / "configs/verl"), version_base=None):
        config = compose(name)
    with open_dict(config):
        for path, value in changes.items():
            OmegaConf.update(config, path, value, merge=False)
    return config


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("verl")


@pytest.fixture(scope="module")
def tiny_model(folder):
    return write_model_with_config(folder / "model")


@pytest.fixture(scope="module")
def cluster(folder):
    # Without this file, Ray asks the cloud providers' metadata addresses where it runs, even with usage stats off.
    (folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    # Short, since it holds sockets.
    scratch = tempfile.mkdtemp(prefix="ray")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(folder))
        patch.setenv("PYTHONPATH", os.pathsep.join([str(HERE), str(HERE.parent)]), prepend=os.pathsep)
        # Each of Ray's processes imports torch and verl, so they share one compilation.
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        patch.setenv("PYTHONPYCACHEPREFIX", sys.pycache_prefix or str(Path(scratch) / "bytecode"))
        patch.setattr(datasets.config, "HF_DATASETS_CACHE", folder / "datasets")
        ray.init("local", num_cpus=4, include_dashboard=False, object_store_memory=2**27, _temp_dir=scratch)
        try:
            yield
        finally:
            ray.shutdown()
            shutil.rmtree(scratch, ignore_errors=True)


def start_replica(vision_model=None):
    class Replica:
        """Answers as verl's vLLM server does. With a vision model, it expands images itself, and gives routes."""

        def __init__(self):
            from planned import PlannedPolicy
            from tiny_vision import Seeing

            self.seeing = vision_model and Seeing(vision_model)
            self.policy, self.calls, self.step, self.cut = PlannedPolicy(), [], 0, None

        def update(self, step, after_tokens=None, loses_routes=False):
            """With `after_tokens`, the update aborts the next reply that is longer."""
            self.calls, self.loses_routes = [], loses_routes
            self.step, self.cut = (step, None) if after_tokens is None else (self.step, (after_tokens, step))

        def seen(self):
            return self.calls

        def generate(self, request_id, prompt_ids, sampling_params, image_data, video_data, mm_processor_kwargs=None):
            from planned import true_routes
            from verl.workers.rollout.replica import TokenOutput

            self.calls.append(sampling_params)
            limit, temperature = sampling_params["max_tokens"], sampling_params["temperature"]
            if self.seeing:
                prompt_ids, ids, logprobs = self.seeing.sample(
                    self.policy, prompt_ids, image_data or [], limit, temperature, **mm_processor_kwargs or {}
                )
            else:
                ids, logprobs = self.policy.sample(prompt_ids, limit)
            output = TokenOutput(token_ids=ids, log_probs=logprobs, stop_reason="completed")
            output.extra_fields = {"global_steps": self.step}
            if self.cut and len(ids) > self.cut[0]:
                (kept, self.step), self.cut = self.cut, None
                output.token_ids, output.log_probs, output.stop_reason = ids[:kept], logprobs[:kept], "aborted"
            if self.seeing and not (output.stop_reason == "aborted" and self.loses_routes):
                output.routed_experts = true_routes(prompt_ids + output.token_ids, output.extra_fields["global_steps"])
            return output

    return ray.remote(Replica).remote()


@pytest.fixture(scope="module")
def servers(cluster):
    replica = start_replica()

    class Balancer(GlobalRequestLoadBalancer):
        def sticky_keys(self):
            return set(self._request_id_to_server)

    balancer = ray.remote(Balancer).remote({"only": replica})
    return SimpleNamespace(replica=replica, balancer=balancer)


def small(folder, tiny_model, name, settings):
    rows = write_rows(folder / f"{name}.jsonl", [planned("1x00"), planned("xx")])
    return {
        "data.train_files": rows,
        "data.val_files": rows,
        "data.dataloader_num_workers": 0,
        "actor_rollout_ref.model.path": tiny_model,
        f"{ROLLOUT}.n": 4,
        f"{ROLLOUT}.temperature": 0.9,
        f"{ROLLOUT}.val_kwargs.n": 4,
        f"{ROLLOUT}.val_kwargs.temperature": 0.25,
        f"{ROLLOUT}.agent.num_workers": 1,
        f"{ROLLOUT}.custom.rollcage": {**SETTINGS, "store": str(folder / name), **settings},
        "algorithm.norm_adv_by_std_in_grpo": False,
    }


def start_manager(config, client):
    """As verl's entry points do."""
    manager = load_class_from_fqn(config.actor_rollout_ref.rollout.agent.agent_loop_manager_class, "AgentLoopManager")
    return manager.create(config=config, llm_client=client, teacher_client=None, reward_loop_worker_handles=[])


def store_of(trainer):
    return trainer.config.actor_rollout_ref.rollout.custom.rollcage.store


def exported(trainer):
    """The training episodes in the trainer's store."""
    store = store_of(trainer)
    lines = subprocess.check_output([*find_command(), "export", "--store", store, "--format", "jsonl"], text=True)
    return [json.loads(line) for line in lines.splitlines()]


def one_prompt(plan, n=None, **fields):
    size = {} if n is None else {"__rollout_n__": n}
    return [{"raw_prompt": MESSAGES, "index": 0, "rollcage_task": planned(plan) | fields, **size}]


class Workers:
    """Two data-parallel ranks, which cut their shares with verl's own code. `steps` has each optimizer step's rows."""

    RANKS = 2

    def __init__(self, score=lambda ids, **inputs: true_logprobs(ids)):
        self._dispatch_info = {"actor": list(range(self.RANKS))}
        self.score, self.passes, self.steps = score, 0, []

    def compute_log_prob(self, batch):
        """A logprob for each position of each row. The v1 trainer's go through its queue."""
        self.passes += 1
        is_queued = isinstance(batch, tq.KVBatchMeta)
        names = ["input_ids", "position_ids", "multi_modal_inputs"]
        data = tq.kv_batch_get(keys=batch.keys, partition_id="train", select_fields=names) if is_queued else batch
        scores = [
            torch.tensor([*self.score(ids.tolist(), positions=positions, **dict(inputs)), 0])
            for ids, positions, inputs in zip(
                data["input_ids"].unbind(), data["position_ids"].unbind(), data["multi_modal_inputs"], strict=True
            )
        ]
        scored = torch.nested.as_nested_tensor(scores, layout=torch.jagged)
        output = tensordict_utils.get_tensordict({"log_probs": scored, "entropy": scored})
        if is_queued:
            return tq.kv_batch_put(keys=batch.keys, partition_id="train", fields=output)
        tensordict_utils.assign_non_tensor(output, metrics={"mfu": 0.0})
        return output

    def update_actor(self, batch):
        if not isinstance(batch, tq.KVBatchMeta):
            self.steps.append(batch)
            return tensordict_utils.get_tensordict({}, {"metrics": {"mfu": [0.0]}})
        by_rank = []
        for rank, share in enumerate(batch.chunk(self.RANKS)):
            worker = MagicMock()
            worker.engine.get_data_parallel_size.return_value = self.RANKS
            worker.engine.get_data_parallel_rank.return_value = rank
            worker.engine.is_mp_src_rank_with_outputs.return_value = False
            share.fields = ["uid", "response_mask"]
            inspect.unwrap(TrainingWorker.train_mini_batch)(worker, _meta_to_realdata(share))
            by_rank.append([call.args[0] for call in worker.train_batch.call_args_list])
        self.episodes_per_step = batch.extra_info["global_batch_size"]
        self.steps = [
            [uid for part in parts for uid, mask in zip(part["uid"], part["response_mask"], strict=True) if mask.any()]
            for parts in zip(*by_rank, strict=True)
        ]
        return {"metrics": {"mfu": [0.0]}}


def start_v1(config, balancer):
    tq.init(config.transfer_queue)
    SkipManager.init(config)
    trainer = get_trainer_cls(config.trainer.v1.trainer_mode)(config)
    trainer._init_tokenizer()
    trainer._init_dataloader()
    trainer._init_resource_pool_mgr()
    trainer.global_steps = 6
    trainer.replay_buffer.poll_interval = 0.1
    trainer.reward_loop_manager = SimpleNamespace(reward_loop_worker_handles=[])
    trainer.actor_rollout_wg = Workers()
    trainer.agent_loop_manager = start_manager(config, FullyAsyncLLMServerClient(config, balancer))
    yield trainer
    trainer.agent_loop_manager.close()
    tq.close()


def start_legacy(config, balancer):
    model = omega_conf_to_dataclass(config.actor_rollout_ref.model)
    SkipManager.init(config)
    roles = {Role.ActorRollout: None}
    trainer = RayPPOTrainer(config, model.tokenizer, roles, resource_pool_manager=None, processor=model.processor)
    trainer.global_steps = 1
    trainer.async_rollout_manager = start_manager(config, LLMServerClient(config, balancer))
    yield trainer
    trainer.async_rollout_manager.close()


ONE_GROUP = {
    "data.train_batch_size": 1,
    "actor_rollout_ref.actor.ppo_mini_batch_size": 1,
    "trainer.v1.separate_async.parameter_sync_step": 1,
    "transfer_queue.backend.SimpleStorage.num_data_storage_units": 1,
}


class TestSeparateAsync:
    @pytest.fixture(scope="class")
    def trainer(self, folder, tiny_model, servers):
        yield from start_v1(recipe("swe-bench", **small(folder, tiny_model, "v1", {}), **ONE_GROUP), servers.balancer)

    @staticmethod
    def submit(trainer, rows):
        batch = collate_fn([{**row, "uid": os.urandom(8).hex()} for row in rows])
        batch = tensordict_utils.get_tensordict(batch)
        tensordict_utils.assign_non_tensor_data(batch, "global_steps", trainer.global_steps)
        trainer._submit_batch_to_rollout(batch)

    def step(self, trainer, rows):
        """A step of the trainer, less the model's passes. Gives its rows and its metrics."""
        self.submit(trainer, rows)
        batch, metrics = trainer.replay_buffer.sample(trainer.global_steps, "train", batch_size=1)
        batch = upsample_batch_to_divisible_size(batch, 4, END)
        batch = trainer._compute_advantage(trainer._compute_old_log_prob(batch, metrics), metrics)
        trainer._compute_metrics(batch, metrics, {"step": 1.0}, trainer.global_steps, epoch=0)
        names = ["prompts", "responses", "response_mask", "old_log_probs", "advantages", "rm_scores"]
        data = tq.kv_batch_get(keys=batch.keys, partition_id="train", select_fields=names)
        tq.kv_clear(keys=batch.keys, partition_id="train")
        found = [
            SimpleNamespace(key=key, tag=tag, **{name: data[name][at].tolist() for name in names})
            for at, (key, tag) in enumerate(zip(batch.keys, batch.tags, strict=True))
            if not tag.get("is_padding")
        ]
        return sorted(found, key=lambda row: (-sum(row.rm_scores), row.key)), metrics

    def update(self, trainer, monkeypatch, plans, groups_per_step, ours=True):
        """A step of the trainer as far as its workers, which it gives."""
        monkeypatch.setitem(trainer.config.actor_rollout_ref.actor, "ppo_mini_batch_size", groups_per_step)
        monkeypatch.setattr(trainer, "actor_rollout_wg", workers := Workers(), raising=False)
        self.submit(trainer, [row for plan in plans for row in one_prompt(plan)])
        if not ours:
            monkeypatch.setattr(trainer, "agent_loop_manager", None)
        batch, metrics = trainer.replay_buffer.sample(trainer.global_steps, "train", batch_size=len(plans))
        batch = trainer._compute_old_log_prob(trainer._balance_batch(batch, metrics=metrics), metrics)
        batch = trainer._update_actor(trainer._compute_advantage(batch, metrics), metrics=metrics)
        trainer._compute_metrics(batch, metrics, {"step": 1.0}, trainer.global_steps, epoch=0)
        tq.kv_clear(keys=batch.keys, partition_id="train")
        return workers

    def test_rows_are_exact_and_the_baseline_counts_each_scored_episode_once(self, trainer, servers):
        ray.get(servers.replica.update.remote(5))
        earlier_keys = ray.get(servers.balancer.sticky_keys.remote())
        rows, _ = self.step(trainer, one_prompt("1x00"))
        assert len(ray.get(servers.balancer.sticky_keys.remote()) - earlier_keys) == 4
        assert [row.advantages[0] for row in rows] == pytest.approx([2 / 3] * 3 + [-1 / 3] * 2)
        for row in rows:
            assert_exact(row.prompts, row.responses, row.response_mask, row.old_log_probs)
            assert (row.tag["min_global_steps"], row.tag["max_global_steps"]) == (5, 5)
        assert "Follow the plan" in text_of(rows[2].prompts)
        assert {call["temperature"] for call in ray.get(servers.replica.seen.remote())} == {0.9}

    def test_a_question_keeps_all_of_its_messages(self, trainer):
        said = [("user", "1 + 1?"), ("assistant", "It is 2."), ("user", "2 + 2?")]
        row = {
            "raw_prompt": [{"role": role, "content": content} for role, content in said],
            "reward_model": {"style": "rule", "ground_truth": "4"},
            "index": 0,
        }
        rows, _ = self.step(trainer, [row])
        assert all(content in text_of(rows[0].prompts) for _, content in said)

    def test_the_standard_deviation_is_that_of_the_real_rewards(self, trainer, monkeypatch):
        monkeypatch.setitem(trainer.config.algorithm, "norm_adv_by_std_in_grpo", True)
        rows, _ = self.step(trainer, one_prompt("1x00"))
        assert rows[0].advantages[0] == pytest.approx(2 / 3 / np.std([1, 0, 0], ddof=1), rel=1e-4)

    @pytest.mark.parametrize(
        ("plans", "groups_per_step", "rows_per_step"),
        [
            (["1000"], 1, [6]),
            (["1111", "0000"], 1, [4, 12]),
            (["x000", "0x0x"], 1, [2, 3]),
            (["0010", "000x"], 2, [9]),
        ],
    )
    def test_an_optimizer_step_has_whole_groups_however_many_rows_they_have(
        self, trainer, monkeypatch, plans, groups_per_step, rows_per_step
    ):
        workers = self.update(trainer, monkeypatch, plans, groups_per_step)
        assert sorted(map(len, workers.steps)) == rows_per_step
        assert {len(set(uids)) for uids in workers.steps} == {groups_per_step}
        assert workers.episodes_per_step == 4 * groups_per_step

    def test_under_another_manager_extra_rows_get_an_optimizer_step_of_their_own(self, trainer, monkeypatch):
        workers = self.update(trainer, monkeypatch, ["0100"], 1, ours=False)
        assert (len(workers.steps), sum(map(len, workers.steps))) == (2, 6)

    def test_a_lone_reward_gives_no_signal(self, trainer):
        rows, _ = self.step(trainer, one_prompt("1x", 2))
        assert [any(row.response_mask) for row in rows].count(False) == 1
        assert {value for row in rows for value in row.advantages} == {0}

    def test_a_group_with_no_reward_is_replaced(self, trainer, monkeypatch):
        refill = one_prompt("0", 2)
        monkeypatch.setattr(trainer.replay_buffer, "refill_fn", lambda count: self.submit(trainer, refill))
        rows, metrics = self.step(trainer, one_prompt("x", 2))
        assert metrics["training/rollout_failure/evicted_samples"] == 1
        assert (metrics["rollcage/health/episodes"], metrics["rollcage/health/failure_share"]) == (4, 0.5)
        assert len(rows) == 2

    def test_a_reply_across_an_update_is_whole_and_tagged_with_both_versions(self, trainer, servers):
        ray.get([servers.replica.update.remote(3), servers.replica.update.remote(5, after_tokens=7)])
        [row], metrics = self.step(trainer, one_prompt("0", 1, id="across"))
        [recorded] = [episode["trajectories"][0] for episode in exported(trainer) if episode["task_id"] == "across"]
        assert [span["version"] for span in recorded["version_spans"]] == [3, 5, 5]
        assert recorded["version_spans"][0]["end"] == 7
        assert_exact(row.prompts, row.responses, row.response_mask, row.old_log_probs)
        assert text_of(row.responses).startswith("```bash\ntouch lost\n```")
        assert (row.tag["min_global_steps"], row.tag["max_global_steps"]) == (3, 5)
        assert metrics["training/off_policy/trajectory_staleness_worst/max"] == 2

    def test_validation_has_its_own_sampling_and_reports_placeholders(self, trainer, servers):
        ray.get(servers.replica.update.remote(5))
        check_validation(trainer._validate())
        assert "xx" not in {episode["task_id"] for episode in exported(trainer)}
        assert {call["temperature"] for call in ray.get(servers.replica.seen.remote())} == {0.25}

    def test_a_uni_agent_row_runs_with_its_own_setup_and_grader(self, trainer):
        reward = {"name": "command", "metadata": {"command": "test -f won -a -f /testbed/ready"}}
        extra_info = {"tools_kwargs": {"env": {"post_setup_cmd": "touch ready"}, "reward": reward}}
        row = {"raw_prompt": MESSAGES, "index": 0, "agent_name": "swe_agent", "extra_info": extra_info}
        rows, _ = self.step(trainer, [{**row, "__rollout_n__": 2}])
        assert [sum(row.rm_scores) for row in rows] == [1] * 6

    def test_a_row_that_the_server_refuses_stops_the_trainer(self, trainer):
        described = {"task": {"name": "swe_bench", "metadata": {"instance_id": "acme__calc-7"}}}
        with pytest.raises(RollcageError, match="acme__calc-7.*grader swe_bench, was refused.*FAIL_TO_PASS"):
            self.submit(trainer, [{"raw_prompt": MESSAGES, "index": 0, "extra_info": {"tools_kwargs": described}}])


def check_validation(metrics):
    assert metrics["val-aux/rollcage/health/mean_reward"] == pytest.approx(1 / 3)
    assert metrics["val-aux/rollcage/health/failure_share"] == 5 / 8
    assert metrics["val-core/1x00/reward/mean@4"] == pytest.approx(1 / 3)
    assert metrics["val-aux/1x00/scored/mean@4"] == 0.75
    assert metrics["val-aux/1x00/scored_reward/mean@3"] == pytest.approx(1 / 3)
    assert metrics["val-aux/xx/scored/mean@4"] == 0
    assert not any(key.startswith("val-aux/xx/scored_reward") for key in metrics)


class TestLegacy:
    PROMPT_LENGTH, RESPONSE_LENGTH = 16, 160

    @pytest.fixture(scope="class")
    def trainer(self, folder, tiny_model, servers):
        settings = {"rows": "main", "tasks": str(ROOT / "configs/quickstart-tasks.jsonl")}
        changes = {
            **small(folder, tiny_model, "legacy", settings),
            "trainer.use_v1": False,
            "data.train_batch_size": 1,
            "data.max_prompt_length": self.PROMPT_LENGTH,
            "data.max_response_length": self.RESPONSE_LENGTH,
            f"{ROLLOUT}.full_determinism": True,
            # So that a group is spread over workers.
            f"{ROLLOUT}.agent.num_workers": 2,
        }
        yield from start_legacy(recipe("quickstart", **changes), servers.balancer)

    @staticmethod
    def generate(trainer, rows, n):
        batch = DataProto.from_single_dict(collate_fn(rows))
        batch.non_tensor_batch["uid"] = np.array([f"u{at}" for at in range(len(rows))], dtype=object)
        output = trainer.async_rollout_manager.generate_sequences(trainer._get_gen_batch(batch).repeat(n))
        return batch.repeat(n).union(output)

    @staticmethod
    def dataset_rows(trainer, path):
        return list(create_rl_dataset(str(path), trainer.config.data, trainer.tokenizer, None))

    def planned_batch(self, trainer, tmp_path, plan, n):
        return self.generate(trainer, self.dataset_rows(trainer, write_rows(tmp_path / "r.jsonl", [planned(plan)])), n)

    @staticmethod
    def unpadded(batch):
        for row in batch.batch:
            width = len(row["prompts"])
            prompt, response = row["attention_mask"][:width].bool(), row["attention_mask"][width:].bool()
            rest = [row[name][response].tolist() for name in ("responses", "response_mask", "rollout_log_probs")]
            yield row["prompts"][prompt].tolist(), *rest

    def test_under_full_determinism_each_call_has_its_own_seed(self, trainer, servers, tmp_path):
        ray.get(servers.replica.update.remote(1))
        for _ in range(2):
            self.planned_batch(trainer, tmp_path, "0", 4)
        # verl's server gives its one seed to a call that has none.
        seeds = [call.get("seed", 42) for call in ray.get(servers.replica.seen.remote())]
        assert len(set(seeds)) == len(seeds) >= 8

    def test_a_placeholder_keeps_the_baseline(self, trainer, tmp_path):
        batch = self.planned_batch(trainer, tmp_path, "1x00", 4)
        batch.batch["token_level_rewards"] = batch.batch["rm_scores"]
        found = compute_advantage(batch, "grpo", norm_adv_by_std_in_grpo=False).batch
        advantages = found["advantages"].sum(1) / found["response_mask"].sum(1).clamp(min=1)
        assert sorted(advantages.tolist()) == pytest.approx([-1 / 3, -1 / 3, 0, 2 / 3])
        trained = [row for row in self.unpadded(batch) if any(row[2])]
        assert len(trained) == 3
        for row in trained:
            # The prompt is longer than prompt_length, and none of it is lost.
            assert_exact(*row)
            assert "Follow the plan" in text_of(row[0] + row[1])
        report = batch.non_tensor_batch
        share = sum(sum(row[2]) for row in trained) / report["sampled_tokens"].sum()
        assert batch.meta_info["timing"]["rollcage/delivered_share"] == pytest.approx(share)
        assert share < 0.6
        assert batch.meta_info["timing"]["rollcage/scored_share"] == 0.75

    def test_an_episode_ends_where_its_row_would_stop_fitting(self, trainer, tmp_path):
        task = {**planned("0"), "prompt": "Follow the plan 0. " + "z" * 110}
        batch = self.generate(trainer, self.dataset_rows(trainer, write_rows(tmp_path / "r.jsonl", [task])), 2)
        assert batch.batch["responses"].shape == (2, self.RESPONSE_LENGTH)
        for row in self.unpadded(batch):
            assert_exact(*row)
            assert len(row[0] + row[1]) == self.RESPONSE_LENGTH
        assert batch.meta_info["timing"]["rollcage/delivered_share"] == 1

    def test_an_aborted_reply_is_continued_when_verl_does_not_do_it(self, trainer, servers, tmp_path):
        ray.get([servers.replica.update.remote(1), servers.replica.update.remote(2, after_tokens=7)])
        batch = self.planned_batch(trainer, tmp_path, "0", 2)
        for row in self.unpadded(batch):
            assert_exact(*row)
            assert "```bash\ntouch lost\n```" in text_of(row[1])
        assert sorted(batch.non_tensor_batch["min_global_steps"]) == [1, 2]

    def test_the_quickstart_rows_name_the_bundled_tasks(self, trainer):
        rows = self.dataset_rows(trainer, ROOT / "configs/verl/quickstart-rows.jsonl")
        assert self.generate(trainer, rows, 1).non_tensor_batch["scored"].tolist() == [1] * 10

    def test_validation_reports_placeholders(self, trainer):
        check_validation(trainer._validate())


@pytest.fixture(scope="module")
def vision_model(folder):
    return write_vision_model(folder / "vision", **EXPERTS)


@pytest.fixture(scope="module")
def seeing_servers(cluster, vision_model):
    # One actor under two names, so that a plan's letters are taken in turn.
    replica = start_replica(vision_model)
    return SimpleNamespace(
        update=lambda *args, **kwargs: ray.get(replica.update.remote(*args, **kwargs)),
        balancer=ray.remote(GlobalRequestLoadBalancer).remote({"left": replica, "right": replica}),
    )


@pytest.fixture(scope="module")
def score(vision_model):
    """The real model on verl's own tensors, at the temperature of `small`."""
    seeing = Seeing(vision_model)

    def score(ids, positions, temperature=0.9, images_seqlens=None, **inputs):
        return seeing.score(ids, temperature, position_ids=positions[:, None], **inputs)

    return score


def seeing_recipe(name, folder, vision_model, store, settings, **changes):
    settings = {"agent_command": LOOKING_AGENT, **settings}
    # It shrinks the second image.
    size = {"shortest_edge": 56 * 56, "longest_edge": 84 * 84}
    both = {REPLAY: True, "data.mm_processor_kwargs": {"size": size}}
    return recipe(name, **{**small(folder, vision_model, store, settings), **ONE_GROUP, **both, **changes})


def with_other_pixels(score):
    def scorer(ids, **inputs):
        return score(ids, **inputs | ({"pixel_values": -inputs["pixel_values"]} if "pixel_values" in inputs else {}))

    return scorer


class TestV1WithRoutesAndImages:
    @pytest.fixture(scope="class")
    def trainer(self, folder, vision_model, seeing_servers):
        config = seeing_recipe("swe-bench", folder, vision_model, "v1-seeing", {}, **{REPLAY_MODE: "R3"})
        yield from start_v1(config, seeing_servers.balancer)

    @pytest.fixture(autouse=True)
    def before_any_update(self, trainer, seeing_servers, score):
        seeing_servers.update(5)
        trainer.actor_rollout_wg = Workers(score)
        trainer.actor_rollout_wg.save_model_to_cpu = lambda slot: None
        trainer.agent_loop_manager.rollcage_check.has_run = False
        trainer.on_sample_begin = trainer.on_sample_end = lambda: None
        trainer.local_trigger_step = 0
        trainer.replay_buffer.refill_fn = lambda count: pytest.fail("a group failed")
        yield
        if left := list(tq.kv_list("train").get("train", {})):
            tq.kv_clear(keys=left, partition_id="train")

    @staticmethod
    def step(trainer, rows):
        """verl's own step, from its replay buffer to the update. Gives its real rows and its metrics."""
        TestSeparateAsync.submit(trainer, rows)
        batch = trainer._step_once(metrics := {}, {}, 1)
        names = ["input_ids", "response_mask", "routed_experts", "multi_modal_inputs"]
        data = tq.kv_batch_get(keys=batch.keys, partition_id="train", select_fields=names)
        tq.kv_clear(keys=batch.keys, partition_id="train")
        return [
            SimpleNamespace(
                ids=data["input_ids"][at].tolist(),
                mask=data["response_mask"][at].tolist(),
                routes=data["routed_experts"][at],
                inputs=list(data["multi_modal_inputs"])[at],
            )
            for at, tag in enumerate(batch.tags)
            if not tag.get("is_padding")
        ], metrics

    def test_the_model_gives_the_recorded_logprobs_on_verls_tensors_and_routes_are_in_place(self, trainer):
        rows, metrics = self.step(trainer, one_prompt("10", 4))
        assert metrics["rollcage/logprob_gap_max"] < 1e-3
        assert sorted(row.ids.count(IMAGE) for row in rows) == [0] * 4 + [6 + 4] * 4
        for row in rows:
            assert (row.routes.dtype, row.routes.shape) == (torch.int16, (len(row.ids), 2, 2))
            assert set(routed_versions(row.ids, row.mask, row.routes)) == {5}
        gaps = report_of(store_of(trainer))["logprob_gaps"]
        assert {(gap["version"], gap["replica"]) for gap in gaps} >= {(5, "left"), (5, "right")}

    @pytest.mark.parametrize(("loses_routes", "early"), [(False, 7), (True, 0)])
    def test_across_an_abort_a_token_keeps_the_routes_that_sampled_it(
        self, trainer, seeing_servers, loses_routes, early
    ):
        seeing_servers.update(4)
        seeing_servers.update(5, after_tokens=7, loses_routes=loses_routes)
        rows, metrics = self.step(trainer, one_prompt("0", 1))
        [main] = [row for row in rows if IMAGE in row.ids]
        assert routed_versions(main.ids, main.mask, main.routes) == [4] * early + [5] * (sum(main.mask) - early)
        assert metrics["rollcage/logprob_gap_max"] < 1e-3

    def test_other_pixels_would_show_in_the_gap(self, trainer, score, monkeypatch):
        monkeypatch.setitem(trainer.config.algorithm.rollout_correction, "bypass_mode", False)
        trainer.agent_loop_manager.rollcage_check.has_run = True
        trainer.actor_rollout_wg.score = with_other_pixels(score)
        assert self.step(trainer, one_prompt("0", 1))[1]["rollcage/logprob_gap_max"] > 0.1

    def test_a_row_in_the_layout_of_geo3k_is_a_task_with_its_image(self, trainer, tmp_path):
        row = {
            "prompt": [{"role": "user", "content": "<image>Find x."}],
            "images": [{"bytes": SECOND, "path": None}],
            "reward_model": {"style": "rule", "ground_truth": "4"},
        }
        datasets.Dataset.from_list([row]).to_parquet(path := str(tmp_path / "geo.parquet"))
        [row] = create_rl_dataset(path, trainer.config.data, trainer.tokenizer, trainer.processor)
        rows, metrics = self.step(trainer, [{**row, "__rollout_n__": 2}])
        assert [row.inputs["image_grid_thw"].tolist() for row in rows] == [[[1, 8, 2]]] * 2
        assert metrics["rollcage/logprob_gap_max"] < 1e-3

    def test_a_placeholder_has_routes_of_the_same_shape(self, trainer):
        rows, _ = self.step(trainer, one_prompt("1x", 2))
        [placeholder] = [row for row in rows if not any(row.mask)]
        assert placeholder.routes.shape == (len(placeholder.ids), 2, 2)

    @pytest.mark.parametrize("bypass", [True, False])
    def test_shifted_logprobs_stop_the_run_before_its_update(self, trainer, score, monkeypatch, bypass):
        monkeypatch.setitem(trainer.config.algorithm.rollout_correction, "bypass_mode", bypass)
        trainer.actor_rollout_wg.score = lambda ids, **inputs: [0.0, *score(ids, **inputs)[:-1]]
        with pytest.raises(LogprobFault, match="shifted by one"):
            self.step(trainer, one_prompt("10", 4))
        assert trainer.actor_rollout_wg.steps == []
        assert [fault["cause"] for fault in report_of(store_of(trainer))["logprob_faults"]] == ["shift"]

    @pytest.mark.parametrize(("bypass", "passes"), [(True, 1), (False, 2)])
    def test_bypass_mode_pays_for_one_pass_in_all(self, trainer, monkeypatch, bypass, passes):
        monkeypatch.setitem(trainer.config.algorithm.rollout_correction, "bypass_mode", bypass)
        metrics = [self.step(trainer, one_prompt("0", 1))[1] for _ in range(2)]
        assert trainer.actor_rollout_wg.passes == sum("rollcage/logprob_gap_max" in each for each in metrics) == passes


class TestLegacyWithRoutesAndImages:
    @pytest.fixture(scope="class")
    def trainer(self, folder, vision_model, seeing_servers):
        changes = {
            "trainer.use_v1": False,
            "trainer.val_before_train": False,
            "trainer.test_freq": -1,
            "trainer.total_epochs": 1,
            "trainer.resume_mode": "disable",
            "data.train_batch_size": 2,
            # The first image lies across this edge.
            "data.max_prompt_length": 29,
            "data.max_response_length": 256,
        }
        config = seeing_recipe("quickstart", folder, vision_model, "legacy-seeing", {"rows": "main"}, **changes)
        yield from start_legacy(config, seeing_servers.balancer)

    @pytest.fixture
    def workers(self, trainer, seeing_servers, score):
        """For verl's own `fit`, over a group with three rewards and one with none."""
        seeing_servers.update(0)
        trainer.async_rollout_manager.rollcage_check.has_run = False
        trainer.checkpoint_manager, trainer.llm_server_manager = MagicMock(), MagicMock()
        trainer.resource_pool_manager = SimpleNamespace(get_n_gpus=lambda: 1)
        trainer.actor_rollout_wg = Workers(score)
        return trainer.actor_rollout_wg

    def test_fit_trains_on_routes_and_pixels_that_padding_has_not_moved(self, trainer, workers, monkeypatch):
        logged = {}
        monkeypatch.setattr("verl.utils.tracking.Tracking.log", lambda _, data, step: logged.update(data))
        trainer.fit()
        assert (logged["rollcage/health/episodes"], logged["rollcage/health/rewarded"]) == (8, 3)
        [scored] = workers.steps
        trained = 0
        for at, (ids, routes) in enumerate(
            zip(scored["input_ids"].unbind(), scored["routed_experts"].unbind(), strict=True)
        ):
            if IMAGE in ids:
                trained += 1
                assert ids[28] == ids[29] == IMAGE
                mask = scored["response_mask"][at][: len(ids) - 29].tolist()
                assert set(routed_versions(ids.tolist(), mask, routes)) == {0}
        assert trained == 3
        gaps = (scored["old_log_probs"] - scored["rollout_log_probs"])[scored["response_mask"].bool()]
        assert gaps.abs().max() < 1e-3

    @pytest.mark.parametrize("bypass", [True, False])
    def test_another_temperature_stops_fit_before_its_update(self, trainer, workers, score, monkeypatch, bypass):
        monkeypatch.setitem(trainer.config.algorithm.rollout_correction, "bypass_mode", bypass)
        workers.score = lambda ids, **inputs: score(ids, temperature=0.6, **inputs)
        with pytest.raises(LogprobFault, match="lower temperature"):
            trainer.fit()
        assert workers.steps == []
        assert [fault["cause"] for fault in report_of(store_of(trainer))["logprob_faults"]] == ["temperature"]


@pytest.mark.parametrize("name", ["quickstart", "swe-bench"])
def test_a_recipe_passes_verls_own_checks(name, tiny_model):
    config = recipe(name, **{"actor_rollout_ref.model.path": tiny_model})
    # This also refuses a key that verl does not have.
    omega_conf_to_dataclass(config.actor_rollout_ref.rollout)
    validate_config(config, need_reference_policy(config), need_critic(config))
    get_trainer_cls(config.trainer.v1.trainer_mode)(config)
    assert plan_of(config).context_length == config.data.max_prompt_length + config.data.max_response_length


@pytest.mark.parametrize("name", ["quickstart", "swe-bench"])
def test_a_recipe_sets_only_keys_that_verl_has(name):
    def overrides(section, path=""):
        for key, value in section.items():
            if isinstance(value, dict) and key != "custom":
                yield from overrides(value, f"{path}{key}.")
            elif key not in ("custom", "agent_loop_manager_class"):
                yield f"{path}{key}={value}"

    written = OmegaConf.to_container(OmegaConf.load(ROOT / f"configs/verl/{name}.yaml"))
    del written["hydra"], written["defaults"]
    engine = ["model_engine=megatron"] if name == "swe-bench" else []
    # Hydra refuses an override of a missing key, where a file may add any.
    with initialize_config_module("verl.trainer.config", version_base=None):
        stock = compose("ppo_trainer", [*engine, *overrides(written)])
    assert stock.actor_rollout_ref.actor == recipe(name).actor_rollout_ref.actor


def test_the_swe_bench_recipe_splits_eight_gpus():
    config = recipe("swe-bench")
    actor, rollout, trainer = config.actor_rollout_ref.actor, config.actor_rollout_ref.rollout, config.trainer
    assert (actor.strategy, rollout.name, trainer.v1.trainer_mode) == ("megatron", "vllm", "separate_async")
    assert (trainer.nnodes * trainer.n_gpus_per_node, rollout.nnodes * rollout.n_gpus_per_node) == (4, 4)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (
            {"trainer.use_v1": False, "algorithm.norm_adv_by_std_in_grpo": False},
            "set rows to drawn, main or most_sampled",
        ),
        ({"trainer.use_v1": False, f"{ROLLOUT}.custom.rollcage.rows": "main"}, "norm_adv_by_std_in_grpo=false"),
        ({f"{ROLLOUT}.top_p": 0.95, f"{CORRECTION}.bypass_mode": True}, "top_p and top_k"),
        ({f"{ROLLOUT}.top_k": 20, f"{CORRECTION}.rollout_is": "sequence"}, "top_p and top_k"),
        (
            {f"{ROLLOUT}.logprobs_mode": None, f"{ROLLOUT}.temperature": 0.7, f"{CORRECTION}.rollout_rs": "token_k1"},
            "set it to processed_logprobs",
        ),
        ({f"{ROLLOUT}.custom.rollcage.rows": "longest"}, "rows must be one of"),
        ({f"{ROLLOUT}.custom.rollcage.temperature": 0.5}, "temperature cannot be set"),
        ({f"{ROLLOUT}.custom.rollcage.max_staleness": 1}, "max_off_policy_threshold"),
        ({"algorithm.adv_estimator": "rloo"}, "must be grpo"),
        ({"algorithm.use_kl_in_reward": True}, "use_kl_in_reward"),
        ({"reward.reward_model.enable": True}, "reward_model"),
        ({REPLAY: True, f"{ROLLOUT}.name": "trtllm"}, "trtllm gives no routed experts"),
        ({f"{ROLLOUT}.custom.rollcage.routed_experts": True}, "routed_experts cannot be set"),
        ({"data.mm_processor_kwargs": {"max_pixels": 9}, f"{ROLLOUT}.name": "sglang"}, "mm_processor_kwargs to SGLang"),
        ({f"{ROLLOUT}.engine_kwargs.vllm.mm_processor_kwargs": {"max_pixels": 9}}, "for the engine alone"),
        ({"actor_rollout_ref.model.custom_chat_template": "{{ x }}"}, "chat_template"),
    ],
)
def test_a_configuration_that_cannot_be_honoured_is_refused(changes, cause):
    with pytest.raises(RollcageError, match=cause):
        plan_of(recipe("quickstart", **changes))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [({REPLAY_MODE: "R3"}, "set rollout.enable_rollout_routing_replay"), ({REPLAY_MODE: "R2", REPLAY: True}, "R2")],
)
def test_the_trainer_and_its_servers_must_agree_on_replay(changes, cause):
    with pytest.raises(RollcageError, match=cause):
        plan_of(recipe("swe-bench", **changes))


@pytest.mark.parametrize(
    ("changes", "config", "quantized"),
    [
        ({}, {}, False),
        ({}, {"quantization_config": {"quant_method": "fp8"}}, True),
        ({f"{ROLLOUT}.quantization": "fp8"}, {}, True),
        ({f"{ROLLOUT}.engine_kwargs.vllm.kv_cache_dtype": "fp8_e4m3"}, {}, True),
        ({"actor_rollout_ref.actor.fsdp_config.qat.enable": True}, {}, True),
        ({"actor_rollout_ref.actor.megatron.override_transformer_config.fp8": "e4m3"}, {}, True),
    ],
)
def test_quantization_is_known_from_the_configuration_or_the_checkpoint(tmp_path, changes, config, quantized):
    model = {"actor_rollout_ref.model.path": write_model_with_config(tmp_path / "model", **config)}
    assert plan_of(recipe("quickstart", **model, **changes)).quantized is quantized


def test_truncation_is_accepted_where_no_ratio_depends_on_it():
    truncated = {f"{ROLLOUT}.top_p": 0.95}
    assert plan_of(recipe("quickstart", **truncated)).logprobs_mode == "processed_logprobs"
    # SGLang's logprobs are taken before truncation, whatever verl's setting says.
    assert (
        plan_of(recipe("swe-bench", **truncated, **{f"{ROLLOUT}.name": "sglang"})).logprobs_mode == "tempered_logprobs"
    )


def test_a_reply_may_wait_through_a_training_step_unless_the_user_sets_a_limit(tmp_path):
    def timeout(**settings):
        changes = {f"{ROLLOUT}.custom.rollcage.{key}": value for key, value in settings.items()}
        return plan_of(recipe("quickstart", **changes)).settings.get("engine_timeout")

    (tmp_path / "recipe.yaml").write_text("engine_timeout: 5\n")
    assert [timeout(), timeout(engine_timeout=9), timeout(recipe=str(tmp_path / "recipe.yaml"))] == [21600, 9, None]


def test_tasks_survive_arrow_which_gives_each_row_the_keys_of_all():
    tasks = [{**planned("1"), "files": {"a.py": "a"}}, {**planned("0"), "files": {"b.py": ""}, "setup": "true"}]
    table = datasets.Dataset.from_list([{"rollcage_task": task} for task in tasks])
    assert [task_of(row, MESSAGES) for row in table] == tasks
    assert task_of({"rollcage_task": json.dumps(tasks[0])}, MESSAGES) == tasks[0]


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"extra_info": {}}, "needs the column rollcage_task"),
        ({"rollcage_task": "{oops"}, "not valid"),
    ],
)
def test_a_row_that_cannot_be_read_names_its_fault(columns, cause):
    with pytest.raises(RollcageError, match=re.escape(cause)):
        task_of(columns, MESSAGES)
