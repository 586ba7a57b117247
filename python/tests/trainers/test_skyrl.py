"""SkyRL's own training loops and inference client. Only the GPU's parts are scripted, and Ray is not started."""

import asyncio
import json
import os
import pickle
import sys
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

os.environ.update(RAY_ENABLE_AUTO_CONNECT="0", HF_HUB_OFFLINE="1")

import datasets
import numpy as np
import pytest
from aiohttp import web
from planned import SETTINGS, PlannedPolicy, planned, write_model_with_config, write_rows
from skyrl.backends.skyrl_train.inference_servers.remote_inference_client import RemoteInferenceClient
from skyrl.train.dataset import PromptDataset
from skyrl.train.entrypoints import main_base
from skyrl.train.fully_async_trainer import FullyAsyncRayPPOTrainer
from skyrl.train.fully_async_trainer_sim import _SimDispatch
from skyrl.train.generators.utils import prepare_generator_input
from skyrl.train.utils.callbacks import TrainingCallback
from support import END, assert_exact, text_of

from rollcage import AsyncClient, RollcageError, _loop
from rollcage.skyrl import Config, Experiment, Generator

ROOT = Path(__file__).resolve().parents[3]


def recipe(*names):
    return [line for name in names for line in (ROOT / f"configs/skyrl/{name}.args").read_text().split()]


class Router:
    """vLLM behind SkyRL's router. A pause freezes replies, which then go on under the new weights."""

    def __init__(self):
        self.policy = PlannedPolicy()
        self.calls, self.finished = [], []
        self.updates = 0
        self.base_model = None
        self.holding = asyncio.Event()
        self._running = asyncio.Event()
        self._running.set()

    async def start(self):
        app = web.Application()
        app.add_routes(
            [
                web.post("/inference/v1/generate", self._generate),
                web.get("/v1/models", self._models),
                web.post("/pause", self._pause),
                web.post("/resume", self._resume),
                web.post("/finish_session", self._finish),
            ]
        )
        self.runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        await self.runner.setup()
        await web.TCPSite(self.runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self.runner.addresses[0][1]}"

    async def _models(self, request):
        """An adapter is listed once the first weights have come."""
        adapters = [{"id": "skyrl-lora", "parent": self.base_model}] if self.updates else []
        return web.json_response({"data": [{"id": self.base_model, "max_model_len": 32768}, *adapters]})

    async def _pause(self, request):
        self._running.clear()
        return web.json_response({"status": "paused"})

    async def _resume(self, request):
        self.updates += 1
        self._running.set()
        return web.json_response({"status": "resumed"})

    async def _finish(self, request):
        self.finished.append(request.query["session_id"])
        return web.json_response({})

    async def _generate(self, request):
        body = await request.json()
        self.calls.append(SimpleNamespace(session=request.headers["X-Session-ID"], updates=self.updates, **body))
        prompt, limit = body["token_ids"], body["sampling_params"]["max_tokens"]
        try:
            ids, logprobs = self.policy.sample(prompt, limit)
        except RuntimeError as error:
            return web.json_response({"error": {"message": str(error)}}, status=400)
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        for at, (token, logprob) in enumerate(zip(ids, logprobs, strict=True)):
            # "Slowly" waits, 7 tokens in, for the first update after the one that starts training.
            while at == 7 and "Slowly" in text_of(prompt) and self.updates < 2:
                self.holding.set()
                await asyncio.sleep(0.01)
            await self._running.wait()
            choice = {
                "token_ids": [token],
                "logprobs": {"content": [{"token": f"token_id:{token}", "logprob": logprob}]},
                "finish_reason": None if at < len(ids) - 1 else "stop" if token == END else "length",
            }
            await response.write(f"data: {json.dumps({'choices': [choice]})}\n\n".encode())
        await response.write(b"data: [DONE]\n\n")
        return response


@pytest.fixture
def router():
    router = Router()
    _loop.run(router.start())
    yield router
    _loop.run(router.runner.cleanup())


class OnCpu(Experiment):
    def get_train_dataset(self):
        return PromptDataset(self.cfg.data.train_data, self.tokenizer, 512, num_workers=0)

    def get_eval_dataset(self):
        return self.get_train_dataset()

    def get_inference_client(self):
        url = self.cfg.generator.inference_engine.external_proxy_url
        return RemoteInferenceClient(proxy_url=url, server_urls=[url], data_parallel_size=1)

    def _setup_trainer(self):
        """As SkyRL's, with no model: the forward pass adds nothing, and the update only keeps its batch."""
        self.tracker = self.get_tracker()
        client = self.get_inference_client()
        self.trainer = trainer = self.get_trainer(
            cfg=self.cfg,
            tracker=self.tracker,
            tokenizer=self.tokenizer,
            train_dataset=self.train_dataset,
            eval_dataset=self.eval_dataset,
            inference_engine_client=client,
            generator=self.get_generator(self.cfg, self.tokenizer, client),
            colocate_pg=None,
        )
        trainer.dispatch = _SimDispatch(client, sync_sleep=0.2)
        trainer.fwd_logprobs_values_reward = self._forward
        trainer.train_critic_and_policy = self._update
        self.batches, self.logs = [], []
        recorder = TrainingCallback()
        recorder.on_log = lambda trainer, given, control: self.logs.append(dict(given.logs))
        trainer.add_callback(recorder)
        return trainer

    def before_update(self):
        pass

    def _forward(self, batch):
        batch["values"] = None
        return batch

    def _update(self, batch):
        self.before_update()
        self.batches.append([row_of(batch, at) for at in range(len(batch["sequences"]))])
        return {}


def row_of(batch, at):
    kept = batch["response_mask"][at].bool()
    ids = batch["sequences"][at][batch["attention_mask"][at].bool()].tolist()
    mask, logprobs, advantages = (
        batch[name][at][kept].tolist() for name in ("loss_mask", "rollout_logprobs", "advantages")
    )
    prompt, response = ids[: -len(mask)], ids[-len(mask) :]
    return SimpleNamespace(tokens=(prompt, response, mask, logprobs), trained=any(mask), advantage=advantages[0])


@pytest.fixture
def configure(tmp_path, router, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets")
    monkeypatch.chdir(ROOT)

    def configure(tasks, *changes, recipes=("quickstart",), **settings):
        small = [
            f"trainer.policy.model.path={write_model_with_config(tmp_path / 'model')}",
            f"trainer.export_path={tmp_path}/exports",
            f"trainer.ckpt_path={tmp_path}/checkpoints",
            f"generator.inference_engine.external_proxy_url={router.url}",
            "generator.inference_engine.enable_ray_prometheus_stats=false",
            "trainer.enable_ray_gpu_monitor=false",
            "trainer.placement.colocate_all=false",
            "data.dataloader.num_workers=0",
            "trainer.resume_mode=none",
            "trainer.ckpt_interval=-1",
            "trainer.eval_interval=-1",
            "trainer.epochs=1",
            "trainer.train_batch_size=1",
            "trainer.policy_mini_batch_size=1",
            "trainer.algorithm.grpo_norm_by_std=false",
            "generator.n_samples_per_prompt=4",
        ]
        cfg = Config.from_cli_overrides([*recipe(*recipes), *small, *changes])
        router.base_model = cfg.trainer.policy.model.path
        cfg.generator.rollcage.update(store=str(tmp_path / "store"), **settings)
        if tasks:
            cfg.data.train_data = [write_rows(tmp_path / "rows.jsonl", tasks)]
            cfg.generator.rollcage.update(SETTINGS, agent=None)
        return cfg

    return configure


@pytest.fixture
def delivered(monkeypatch):
    """The groups as Rollcage gave them, for what SkyRL's types cannot hold."""
    groups, rollout = [], AsyncClient.rollout

    async def recording(*args, **kwargs):
        found = await rollout(*args, **kwargs)
        groups.extend(found)
        return found

    monkeypatch.setattr(AsyncClient, "rollout", recording)
    return groups


def train(cfg):
    experiment = OnCpu(cfg)
    experiment.run()
    return experiment


def versions(group):
    return {span.version for episode in group.episodes for row in episode.trajectories for span in row.version_spans}


def test_step_wise_rows_are_exact_and_the_baseline_counts_each_scored_episode_once(configure, router, delivered):
    run = train(configure([planned("1x00")], "trainer.epochs=2", "generator.sampling_params.temperature=0.9"))
    assert len(run.batches) == 2
    for rows in run.batches:
        assert sorted(row.advantage for row in rows) == pytest.approx([-1 / 3] * 2 + [2 / 3] * 3)
        for row in rows:
            assert_exact(*row.tokens)
    assert run.logs[0]["reward/avg_raw_reward"] == pytest.approx(1 / 3)
    assert run.logs[0]["rollcage/unscored_episodes"] == 1
    assert [versions(group) for group in delivered] == [{0}, {1}]
    assert {call.sampling_params["temperature"] for call in router.calls} == {0.9}
    assert {call.session for call in router.calls} == set(router.finished)


@pytest.mark.parametrize("rule", ["all", "main"])
def test_step_wise_the_standard_deviation_is_that_of_the_real_rewards(configure, rule):
    [rows] = train(configure([planned("1x00")], "trainer.algorithm.grpo_norm_by_std=true", rows=rule)).batches
    assert max(row.advantage for row in rows) == pytest.approx(2 / 3 / np.std([1, 0, 0], ddof=1), rel=1e-4)


@pytest.mark.parametrize("rule", ["main", "most_sampled"])
def test_one_row_has_a_placeholder_that_keeps_the_baseline(configure, rule):
    run = train(configure([planned("1x00")], "generator.step_wise_trajectories=false", rows=rule))
    rows = sorted(run.batches[0], key=lambda row: row.advantage)
    assert [row.advantage for row in rows] == pytest.approx([-1 / 3, -1 / 3, 0, 2 / 3], abs=1e-4)
    assert [row.trained for row in rows] == [True, True, False, True]
    assert_exact(*rows[-1].tokens)
    assert ("Follow the plan" in text_of(rows[-1].tokens[0])) == (rule == "main")
    [log] = run.logs
    share = sum(sum(row.tokens[2]) for row in rows) / log["rollcage/sampled_tokens"]
    assert log["rollcage/avg_delivered_share"] == pytest.approx(share)
    assert share < 0.7


def test_lora_samples_from_the_adapter_that_comes_with_the_first_weights(configure, router):
    [rows] = train(configure([planned("10")], "trainer.strategy=fsdp", "trainer.policy.model.lora.rank=8")).batches
    assert {call.model for call in router.calls} == {"skyrl-lora"}
    for row in rows:
        assert_exact(*row.tokens)


def test_one_turn_and_truncation_are_run_where_they_are_meant_and_harmless(configure, router):
    changes = [
        "generator.max_turns=1",
        "generator.sampling_params.top_k=9",
        "trainer.algorithm.policy_loss_type=regular",
    ]
    train(configure([planned("0")], *changes, max_turns=1))
    assert [call.sampling_params["top_k"] for call in router.calls] == [9] * 4


def test_a_lone_reward_and_a_group_with_none_give_no_signal(configure):
    sizes = ["generator.n_samples_per_prompt=2", "trainer.train_batch_size=2", "trainer.policy_mini_batch_size=2"]
    [rows] = train(configure([planned("1x"), planned("x")], *sizes, "trainer.algorithm.grpo_norm_by_std=true")).batches
    assert {row.advantage for row in rows} == {0}
    assert [row.trained for row in rows].count(False) == 3


def test_evaluation_has_its_own_sampling_and_reports_placeholders(configure, router, delivered):
    changes = ["generator.eval_n_samples_per_prompt=4", "generator.eval_sampling_params.temperature=0.25"]
    experiment = OnCpu(configure([planned("1x00"), planned("x")], *changes, "trainer.eval_batch_size=1"))
    trainer = experiment._setup_trainer()
    with trainer.generator.server:
        metrics = asyncio.run(trainer.eval())
    assert metrics["eval/1x00/avg_score"] == pytest.approx(1 / 3)
    assert metrics["eval/all/rollcage/avg_scored_reward"] == pytest.approx(1 / 3)
    assert (metrics["eval/all/rollcage/unscored_episodes"], metrics["eval/all/rollcage/episodes"]) == (5, 8)
    assert {call.sampling_params["temperature"] for call in router.calls} == {0.25}
    assert {group.purpose for group in delivered} == {"eval"}


def test_fully_async_a_reply_across_an_update_has_each_token_under_its_own_version(configure, router, delivered):
    slow = {**planned("0"), "id": "slow", "prompt": "Follow the plan 0. Slowly."}
    changes = ["trainer.fully_async.num_parallel_generation_workers=2"]
    cfg = configure([planned("1x00"), slow], *changes, recipes=("quickstart", "fully-async"), concurrency=8)
    experiment = OnCpu(cfg)
    experiment.before_update = lambda: _loop.run(asyncio.wait_for(router.holding.wait(), 60))
    experiment.run()

    assert isinstance(experiment.trainer, FullyAsyncRayPPOTrainer)
    assert sorted(row.advantage for row in experiment.batches[0]) == pytest.approx([-1 / 3] * 2 + [2 / 3] * 3)
    for row in experiment.batches[1]:
        assert_exact(*row.tokens)
        assert text_of(row.tokens[1]).startswith("```bash\ntouch lost\n```")
    spans = [episode.trajectories[0].version_spans for episode in delivered[1].episodes]
    assert any((first.end, first.version, second.version) == (7, 0, 1) for first, second, *_ in spans)
    assert all(span.end <= 7 for each in spans for span in each if span.version == 0)
    salts = [{call.cache_salt for call in router.calls if call.updates == updates} for updates in (1, 2)]
    assert all(salts) and not salts[0] & salts[1]


def test_the_quickstart_runs_the_bundled_tasks_with_the_built_in_agent(configure):
    sizes = ["generator.n_samples_per_prompt=1", "trainer.train_batch_size=10", "trainer.policy_mini_batch_size=10"]
    [log] = train(configure(None, *sizes, concurrency=4)).logs
    assert (log["rollcage/episodes"], log["rollcage/unscored_episodes"]) == (10, 0)


def batch_of(tasks, phase):
    rows = [
        {"prompt": [], "env_class": None, "env_extras": {"rollcage_task": task}, "uid": str(at)}
        for at, task in enumerate(tasks)
    ]
    return prepare_generator_input(rows, 1, None, "unused", phase, 0)[0]


@pytest.fixture
def start_generator(configure):
    with ExitStack() as stack:

        def start():
            experiment = OnCpu(configure([planned("0")]))
            generator = experiment.get_generator(
                experiment.cfg, experiment.tokenizer, experiment.get_inference_client()
            )
            stack.callback(generator.close)
            return generator

        yield start


def test_training_without_the_callback_is_refused(start_generator):
    with pytest.raises(RollcageError, match="add_callback"):
        asyncio.run(start_generator().generate(batch_of([planned("0")], "train")))


def test_a_refused_task_is_named_and_its_batch_is_cancelled(start_generator):
    generator = start_generator()
    tasks = [{**planned("0"), "setup": "sleep 600"}, {**planned("1"), "image": "python:3"}]
    with pytest.raises(RollcageError, match="the task '1', image python:3.* was refused"):
        asyncio.run(generator.generate(batch_of(tasks, "eval")))
    assert {state for state, count in generator.server.client().status().groups.items() if count} <= {"cancelled"}


def test_a_run_that_ended_during_an_update_does_not_hold_up_the_next(start_generator):
    first = start_generator()
    first.server.client().pause()
    first.server.client().submit(planned("1"))
    first.close()
    second = start_generator()
    assert asyncio.run(second.generate(batch_of([planned("0")], "eval")))["rewards"] == [0]
    assert second.server.client().status().groups["cancelled"] == 1


@pytest.mark.parametrize("names", [("quickstart",), ("quickstart", "fully-async")])
def test_a_recipe_passes_skyrls_entry_point_and_checks(names, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["main_base", "trainer.override_entrypoint=rollcage.skyrl", *recipe(*names)])
    # The next step would ask Ray for GPUs.
    monkeypatch.setattr("rollcage.skyrl.initialize_ray", sys.exit)
    with pytest.raises(SystemExit) as stopped:
        main_base.main()
    cfg = pickle.loads(pickle.dumps(stopped.value.code))
    assert cfg.generator.rollcage["agent"] == "builtin"
    assert cfg.trainer.fully_async.enabled == ("fully-async" in names)


ONE_ROW = "generator.step_wise_trajectories=false generator.rollcage.rows=main"
TOP_K = "generator.sampling_params.top_k=20"
CORRECTION = "trainer.algorithm.off_policy_correction"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("generator.step_wise_trajectories=false", "set rows to drawn, main or most_sampled"),
        ("generator.rollcage.context_length=99", "context_length cannot be set"),
        ("generator.sampling_params.min_p=0.1", "min_p"),
        ("generator.sampling_params.stop=[END]", "stop"),
        ("generator.sampling_params.additional_kwargs.repetition_penalty=1.1", "repetition_penalty"),
        ("generator.apply_overlong_filtering=true", "apply_overlong_filtering"),
        ("trainer.algorithm.advantage_estimator=rloo", "must be grpo"),
        ("trainer.algorithm.use_kl_in_reward=true", "use_kl_in_reward"),
        ("generator.max_turns=1", "max_turns is 1, SkyRL's default"),
        (f"{ONE_ROW} trainer.algorithm.grpo_norm_by_std=true", "grpo_norm_by_std.*step_wise_trajectories=true"),
        ("generator.sampling_params.top_p=0.95", "top_p and top_k.*policy_loss_type=regular"),
        (f"{TOP_K} trainer.algorithm.policy_loss_type=rollout_is", "top_p and top_k"),
        (f"{TOP_K} trainer.algorithm.policy_loss_type=cispo trainer.algorithm.cispo.cispo_anchor=rollout", "top_k"),
        (f"{TOP_K} trainer.algorithm.policy_loss_type=regular {CORRECTION}.tis_ratio_type=sequence", "top_k"),
    ],
)
def test_a_configuration_that_cannot_be_honoured_is_refused(configure, router, change, cause):
    cfg = configure(None, *change.split())
    client = RemoteInferenceClient(proxy_url=router.url, server_urls=[router.url], data_parallel_size=1)
    with pytest.raises(RollcageError, match=cause):
        Generator(cfg, SimpleNamespace(eos_token_id=END), client, **cfg.generator.rollcage)
