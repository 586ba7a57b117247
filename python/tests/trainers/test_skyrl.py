"""SkyRL's own training loops and inference client. Only the GPU's parts are scripted, and Ray is not started."""

import asyncio
import base64
import io
import json
import os
import pickle
import sys
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

os.environ.update(RAY_ENABLE_AUTO_CONNECT="0", HF_HUB_OFFLINE="1")

import datasets
import numpy as np
import pytest
import torch
from aiohttp import web
from PIL import Image
from planned import (
    EXPERTS,
    SETTINGS,
    PlannedPolicy,
    planned,
    report_of,
    routed_versions,
    true_logprobs,
    true_routes,
    write_model_with_config,
    write_rows,
)
from skyrl.backends.skyrl_train.inference_servers.remote_inference_client import RemoteInferenceClient
from skyrl.train.dataset import PromptDataset
from skyrl.train.entrypoints import main_base
from skyrl.train.fully_async_trainer import FullyAsyncRayPPOTrainer
from skyrl.train.fully_async_trainer_sim import _SimDispatch
from skyrl.train.generators.utils import prepare_generator_input
from skyrl.train.utils.callbacks import TrainingCallback
from support import END, assert_exact, text_of
from tiny_vision import IMAGE, LOOKING_AGENT, SECOND, Seeing, data_url, write_vision_model

from rollcage import AsyncClient, LogprobFault, RollcageError, _loop
from rollcage.skyrl import Config, Experiment, Generator
from rollcage.skyrl.plan import is_quantized, settings_of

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
        self.seeing, self.processor_args = None, {}
        self.gives_routes = False
        self.aborted = set()
        self.holding = asyncio.Event()
        self._running = asyncio.Event()
        self._running.set()

    async def start(self):
        app = web.Application()
        app.add_routes(
            [
                web.post("/inference/v1/generate", self._generate),
                web.post("/inference/v1/abort_requests", self._abort),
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

    async def _abort(self, request):
        self.aborted.update((await request.json())["request_ids"])
        return web.json_response({})

    def _sample(self, body):
        prompt, values = body["token_ids"], body["sampling_params"]
        if not self.seeing:
            return prompt, *self.policy.sample(prompt, values["max_tokens"])
        files = [base64.b64decode(part["url"].partition(",")[2]) for part in body.get("content_parts", [])]
        images = [Image.open(io.BytesIO(file)) for file in files]
        limit, temperature = values["max_tokens"], values["temperature"]
        return self.seeing.sample(self.policy, prompt, images, limit, temperature, **self.processor_args)

    def _ending(self, reason, ids, body):
        """The first update is the one that starts training, with version 0."""
        if not self.gives_routes:
            return {"finish_reason": reason}
        start = body["sampling_params"].get("routed_experts_prompt_start", 0)
        np.save(file := io.BytesIO(), true_routes(ids, max(self.updates - 1, 0))[start:])
        return {"finish_reason": reason, "routed_experts": base64.b64encode(file.getvalue()).decode()}

    async def _generate(self, request):
        body = await request.json()
        self.calls.append(SimpleNamespace(session=request.headers["X-Session-ID"], updates=self.updates, **body))
        try:
            prompt, ids, logprobs = self._sample(body)
        except RuntimeError as error:
            return web.json_response({"error": {"message": str(error)}}, status=400)
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)

        async def send(choice):
            echo = {"prompt_token_ids": prompt} if body.get("return_token_ids") and at == 0 else {}
            await response.write(f"data: {json.dumps({'choices': [choice], **echo})}\n\n".encode())

        for at, (token, logprob) in enumerate(zip(ids, logprobs, strict=True)):
            # "Slowly" waits, 7 tokens in, for the first update after the one that starts training.
            while at == 7 and not self.seeing and "Slowly" in text_of(prompt) and self.updates < 2:
                self.holding.set()
                if f"generate-tokens-{request.headers['X-Request-Id']}" in self.aborted:
                    await send(self._ending("abort", prompt + ids[:at], body))
                    await response.write(b"data: [DONE]\n\n")
                    return response
                await asyncio.sleep(0.01)
            await self._running.wait()
            choice = {
                "token_ids": [token],
                "logprobs": {"content": [{"token": f"token_id:{token}", "logprob": logprob}]},
            }
            ending = (
                self._ending("stop" if token == END else "length", prompt + ids, body) if at == len(ids) - 1 else {}
            )
            await send({**choice, **ending})
        await response.write(b"data: [DONE]\n\n")
        return response


@pytest.fixture
def router():
    router = Router()
    _loop.run(router.start())
    yield router
    _loop.run(router.runner.cleanup())


class Dispatch(_SimDispatch):
    """Two data-parallel ranks, so that SkyRL pads its batches."""

    def __init__(self, client, score):
        super().__init__(client, sync_sleep=0.2)
        self._score, self.passes = score, 0

    def get_lcm_dp_size(self):
        return 2

    def empty_cache(self):
        pass

    def forward(self, model, batch):
        self.passes += 1
        rows = [batch.slice(at, at + 1) for at in range(len(batch["sequences"]))]
        return SimpleNamespace(loss_fn_outputs=[{"logprobs": self._score(row)} for row in rows])


def scripted_score(row):
    ids = row["sequences"][row["attention_mask"].bool()].tolist()
    width = row.metadata["response_length"]
    return ([0.0] * width + true_logprobs(ids))[-width:]


class OnCpu(Experiment):
    score = staticmethod(scripted_score)

    def get_train_dataset(self):
        return PromptDataset(self.cfg.data.train_data, self.tokenizer, 512, num_workers=0)

    def get_eval_dataset(self):
        return self.get_train_dataset()

    def get_inference_client(self):
        url = self.cfg.generator.inference_engine.external_proxy_url
        return RemoteInferenceClient(proxy_url=url, server_urls=[url], data_parallel_size=1)

    def _setup_trainer(self):
        """As SkyRL's, with no workers: `score` gives the logprobs, and the update only keeps its batch."""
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
        trainer.dispatch = Dispatch(client, self.score)
        trainer.train_critic_and_policy = self._update
        self.batches, self.logs = [], []
        recorder = TrainingCallback()
        recorder.on_log = lambda trainer, given, control: self.logs.append(dict(given.logs))
        trainer.add_callback(recorder)
        return trainer

    def before_update(self):
        pass

    def _update(self, batch):
        self.before_update()
        self.batches.append([row_of(batch, at) for at in range(len(batch["sequences"]) - batch.metadata["pad_size"])])
        return {}


def row_of(batch, at):
    kept = batch["response_mask"][at].bool()
    ids = batch["sequences"][at][batch["attention_mask"][at].bool()].tolist()
    mask, logprobs, advantages = (
        batch[name][at][kept].tolist() for name in ("loss_mask", "rollout_logprobs", "advantages")
    )
    prompt, response = ids[: -len(mask)], ids[-len(mask) :]
    row = SimpleNamespace(tokens=(prompt, response, mask, logprobs), trained=any(mask), advantage=advantages[0])
    if (routes := batch["rollout_expert_indices"]) is not None:
        row.routes = routes.values[routes.cu_seqlens[at] : routes.cu_seqlens[at + 1]]
    return row


@pytest.fixture
def configure(tmp_path, router, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets")
    monkeypatch.chdir(ROOT)

    def configure(tasks, *changes, recipes=("quickstart",), model=None, **settings):
        small = [
            f"trainer.policy.model.path={model or write_model_with_config(tmp_path / 'model', **EXPERTS)}",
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
            "trainer.recompute_old_logprobs_per_minibatch=false",
            "trainer.train_batch_size=1",
            "trainer.policy_mini_batch_size=1",
            "trainer.algorithm.grpo_norm_by_std=false",
            "generator.n_samples_per_prompt=4",
        ]
        cfg = Config.from_cli_overrides([*recipe(*recipes), *small, *changes])
        router.base_model = cfg.trainer.policy.model.path
        router.gives_routes = cfg.generator.inference_engine.enable_return_routed_experts
        cfg.generator.rollcage.update(store=str(tmp_path / "store"), **settings)
        if tasks:
            cfg.data.train_data = [write_rows(tmp_path / "rows.jsonl", tasks)]
            cfg.generator.rollcage.update(SETTINGS | settings, agent=None)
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
    assert run.logs[0]["rollcage/health/failure_share"] == 0.25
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
        trainer._fire("on_log", logs=metrics)
    assert metrics["eval/all/rollcage/health/failure_share"] == 5 / 8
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


REPLAY_MODE = "trainer.policy.megatron_config.moe_enable_routing_replay=true"
REPLAY = ["generator.inference_engine.enable_return_routed_experts=true", REPLAY_MODE]
VISION = "generator.vision_language_generator=true"


def versions_routed(row):
    prompt, response, mask, _ = row.tokens
    return routed_versions(prompt + response, mask, row.routes)


@pytest.mark.parametrize("step_wise", [True, False])
def test_routes_pass_skyrls_checks_and_keep_their_places_in_its_batch(configure, step_wise):
    changes = [*REPLAY, f"generator.step_wise_trajectories={step_wise}", "trainer.epochs=2"]
    run = train(configure([planned("1x00")], *changes, rows="all" if step_wise else "main"))
    for version, rows in enumerate(run.batches):
        assert {each for row in rows if row.trained for each in versions_routed(row)} == {version}
        assert {row.routes.dtype for row in rows} == {torch.int16}
        assert [row.trained for row in rows].count(False) == (not step_wise)


def test_a_first_batch_with_no_row_has_routes_of_the_models_shape(configure):
    cfg = configure([{**planned("0"), "setup": "exit 1"}], *REPLAY)
    assert {row.routes.shape for row in train(cfg).batches[0]} == {(2, 2, 2)}


def test_fully_async_a_token_keeps_the_routes_that_sampled_it(configure, router):
    slow = {**planned("0"), "id": "slow", "prompt": "Follow the plan 0. Slowly."}
    changes = ["trainer.fully_async.num_parallel_generation_workers=2", *REPLAY]
    experiment = OnCpu(configure([planned("10"), slow], *changes, recipes=("quickstart", "fully-async"), concurrency=8))
    experiment.before_update = lambda: _loop.run(asyncio.wait_for(router.holding.wait(), 60))
    experiment.run()
    routed = [versions_routed(row) for row in experiment.batches[1]]
    assert any(each == [0] * 7 + [1] * (len(each) - 7) for each in routed)


def test_routes_and_images_are_sampled_from_the_servers_and_not_through_the_router(configure, router):
    client = SimpleNamespace(
        server_urls=["http://127.0.0.1:1", "http://127.0.0.1:2"], get_endpoint_url=lambda: "router"
    )
    engines = [settings_of(configure(None, *each), client, {})["engine"] for each in ([], REPLAY, [VISION])]
    assert engines == ["router", client.server_urls, client.server_urls]


@pytest.fixture
def seeing(configure, router, tmp_path, monkeypatch):
    """Makes an experiment whose logprobs come from SkyRL's own wrapper of the real model, one row at a time."""
    # The wrapper imports this for packed sequences, which it does not allow with images.
    monkeypatch.setitem(sys.modules, "flash_attn.bert_padding", MagicMock())
    from skyrl.backends.skyrl_train.workers.model_wrapper import HFModelWrapper

    model = write_vision_model(tmp_path / "vision")
    router.seeing, wrapper = Seeing(model), HFModelWrapper(model, bf16=False)

    def score(row):
        images = {name: row.get(name) for name in ("pixel_values", "image_grid_thw")}
        return wrapper(row["sequences"], row.metadata["response_length"], row["attention_mask"], **images)[0].tolist()

    def start(*changes, plan="10"):
        experiment = OnCpu(configure([planned(plan)], *changes, model=model, agent_command=LOOKING_AGENT))
        experiment.score = score
        return experiment

    return start


SMALLER = {"size": {"shortest_edge": 56 * 56, "longest_edge": 84 * 84}}


@pytest.mark.parametrize(("plan", "args", "image_tokens"), [("10", {}, 6 + 10), ("1xxx", SMALLER, 6 + 4)])
def test_the_model_gives_the_recorded_logprobs_on_skyrls_batch_of_images(seeing, router, plan, args, image_tokens):
    experiment = seeing(VISION, plan=plan)
    experiment.cfg.generator.inference_engine.engine_init_kwargs["mm_processor_kwargs"] = router.processor_args = args
    experiment.run()
    assert experiment.logs[0]["rollcage/logprob_gap_max"] < 1e-3
    # A row with no image, and a placeholder, end in a blank one of 4 tokens.
    assert {(row.tokens[0] + row.tokens[1]).count(IMAGE) for row in experiment.batches[0]} == {image_tokens, 4}


def test_a_question_with_an_image_is_shown_to_the_built_in_agent(seeing, tmp_path):
    experiment = seeing(VISION)
    content = [{"type": "image_url", "image_url": {"url": data_url(SECOND)}}, {"type": "text", "text": "Find x."}]
    row = {"prompt": [{"role": "user", "content": content}], "reward_model": {"style": "rule", "ground_truth": "4"}}
    datasets.Dataset.from_list([row]).to_parquet(path := str(tmp_path / "geo.parquet"))
    experiment.cfg.data.train_data = [path]
    experiment.cfg.generator.rollcage.update(agent="builtin", agent_command=None)
    experiment.train_dataset = experiment.get_train_dataset()
    experiment.run()
    assert [row.tokens[0].count(IMAGE) for row in experiment.batches[0]] == [10] * 4
    assert experiment.logs[0]["rollcage/logprob_gap_max"] < 1e-3


def test_an_engine_that_prepares_images_otherwise_is_caught(seeing, router):
    router.processor_args = SMALLER
    with pytest.raises(RollcageError, match="made 4 tokens of an image of 56 by 140.* makes 10.*mm_processor_kwargs"):
        seeing(VISION).run()


def test_without_the_vision_generator_a_vision_model_is_shown_no_image(seeing, router):
    (experiment := seeing()).run()
    assert not any(IMAGE in call.token_ids for call in router.calls)
    assert experiment.logs[0]["rollcage/logprob_gap_max"] < 1e-3


@pytest.mark.parametrize(("loss", "passes"), [("dppo", 1), ("regular", 2)])
def test_logprobs_are_checked_and_stored_and_a_loss_that_needs_none_pays_for_one_pass(configure, loss, passes):
    cfg = configure([planned("1x00")], "trainer.epochs=2", f"trainer.algorithm.policy_loss_type={loss}")
    run = train(cfg)
    assert run.trainer.dispatch.passes == passes
    gaps = report_of(cfg.generator.rollcage["store"])["logprob_gaps"]
    assert [(gap["version"], gap["present"], gap["largest"]) for gap in gaps] == [(at, True, 0) for at in range(passes)]


def shifted_score(row):
    return [0.0, *scripted_score(row)[:-1]]


@pytest.mark.parametrize(
    ("changes", "score", "cause"),
    [
        (["trainer.algorithm.temperature=0.7"], scripted_score, "temperature"),
        ([], shifted_score, "shift"),
        (["generator.merge_stepwise_output=true"], shifted_score, "shift"),
        ([*recipe("fully-async"), "trainer.fully_async.num_parallel_generation_workers=1"], shifted_score, "shift"),
    ],
)
def test_a_fault_stops_the_run_before_its_update_and_is_stored(configure, changes, score, cause):
    experiment = OnCpu(configure([planned("1x00")], *changes))
    experiment.score = score
    with pytest.raises(LogprobFault):
        experiment.run()
    assert experiment.batches == []
    assert [fault["cause"] for fault in report_of(experiment.cfg.generator.rollcage["store"])["logprob_faults"]] == [
        cause
    ]


def test_merged_rows_are_allowed_the_gap_that_their_sampling_explains(configure):
    changes = ["merge_stepwise_output=true", "sampling_params.top_k=20"]
    cfg = configure(
        [planned("1x00")], "trainer.algorithm.policy_loss_type=regular", *(f"generator.{c}" for c in changes)
    )
    experiment = OnCpu(cfg)
    experiment.score = lambda row: [2 * each for each in scripted_score(row)]
    experiment.run()
    assert experiment.logs[0]["rollcage/logprob_gap_mean"] > 0.1


def test_quantization_is_known_from_the_configuration_or_the_checkpoint(configure, tmp_path):
    int4 = write_model_with_config(tmp_path / "int4", text_config={"quantization_config": {"format": "int4"}})
    fp8 = "trainer.policy.megatron_config.fp8=e4m3"
    configs = [configure(None), configure(None, model=int4), configure(None, fp8)]
    assert [is_quantized(cfg) for cfg in configs] == [False, True, True]


def test_the_check_can_be_turned_off(configure):
    run = train(configure([planned("10")], "trainer.algorithm.temperature=0.7", check_logprobs=False))
    assert (len(run.batches), run.trainer.dispatch.passes) == (1, 0)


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
    monkeypatch.setattr("rollcage.skyrl.experiment.initialize_ray", sys.exit)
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
        ("generator.rollcage.images=shown", "images cannot be set"),
        ("generator.rollcage.routed_experts=true", "routed_experts cannot be set"),
        (REPLAY_MODE, "set generator.inference_engine.enable_return_routed_experts"),
        (f"{VISION} generator.merge_stepwise_output=true", "merge_stepwise_output"),
        (f"{VISION} generator.inference_engine.enable_pd=true", "enable_pd"),
        (f"{VISION} generator.inference_engine.language_model_only=true", "language_model_only"),
        (VISION, "needs a model with image_grid_thw"),
        ("generator.sampling_params.min_p=0.1", "min_p"),
        ("generator.sampling_params.stop=[END]", "stop"),
        ("generator.sampling_params.additional_kwargs.repetition_penalty=1.1", "repetition_penalty"),
        ("generator.apply_overlong_filtering=true", "apply_overlong_filtering"),
        ("trainer.algorithm.advantage_estimator=rloo", "must be grpo"),
        ("trainer.algorithm.use_kl_in_reward=true", "use_kl_in_reward"),
        ("trainer.algorithm.dynamic_sampling.type=replace", "dynamic_sampling takes each row"),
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
