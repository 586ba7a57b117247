"""slime's and Miles's own rollout managers and losses, on a live Rollcage with real sandboxes."""

import json
import os
import shutil
import tempfile
from contextlib import ExitStack
from importlib import import_module
from statistics import stdev
from unittest.mock import Mock

# Ray then stays on the loopback address, and does not look for a route to the outside. It reads this on import.
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"

from argparse import Namespace

import numpy as np
import pytest
import ray
import slime_rig
import yaml
from planned import SETTINGS, PlannedPolicy, planned, report_of, write_model_with_config
from sglang_double import EXPERTS, LAYERS, TOP_K, Worker, true_routes
from support import Policy, assert_exact, task, text_of, true_logprob
from tiny_vision import FIRST, LOOKING_AGENT, SECOND, Seeing, write_vision_model

from rollcage import LogprobFault, RollcageError
from rollcage.images import decode_image
from rollcage.slime import logprobs, rollout
from rollcage.slime.logprobs import is_quantized

pytestmark = pytest.mark.usefixtures("cluster")


@pytest.fixture(scope="module", params=["slime", "miles"])
def name(request):
    slime_rig.load(request.param)
    return request.param


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    # Without this file, Ray asks the cloud providers' metadata addresses where it runs.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    # Short, since it holds sockets.
    scratch = tempfile.mkdtemp(prefix="ray")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        ray.init("local", num_cpus=1, include_dashboard=False, object_store_memory=2**27, _temp_dir=scratch)
    yield
    ray.shutdown()
    shutil.rmtree(scratch, ignore_errors=True)


@pytest.fixture(scope="module")
def router():
    router = slime_rig.Router()
    yield router
    router.close()


@pytest.fixture
def model(tmp_path):
    return write_model_with_config(tmp_path / "model")


@pytest.fixture
def new_worker():
    with ExitStack() as stack:

        def start(*values):
            worker = Worker(*values)
            stack.callback(worker.close)
            return worker

        yield start


@pytest.fixture
def worker(new_worker):
    return new_worker(PlannedPolicy())


def write_rows(path, tasks):
    rows = [
        {"prompt": [{"role": "user", "content": each["prompt"]}], "metadata": {"rollcage_task": each}} for each in tasks
    ]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.fixture
def start(name, tmp_path, model, router, worker, monkeypatch):
    """`megatron` holds what Megatron's own flags would set."""
    monkeypatch.chdir(slime_rig.CHECKOUT)

    def start(tasks, *flags, n=2, batch=1, settings=SETTINGS, workers=(worker,), megatron=None, checked=False):
        router.set(workers)
        config = {"rollcage": {**settings, "store": str(tmp_path / "store")}}
        config |= {"sglang_router_ip": "127.0.0.1", "sglang_router_port": router.port}
        if not checked:
            config |= dict.fromkeys(["custom_tis_function_path", "custom_megatron_before_train_step_hook_path"])
            config["get_mismatch_metrics"] = False
        (tmp_path / "config.yaml").write_text(yaml.safe_dump({**config, **(megatron or {})}))
        ours = [
            *("--hf-checkpoint", model, "--custom-config-path", tmp_path / "config.yaml"),
            *("--rollout-num-gpus", 1, "--actor-num-gpus-per-node", 1),
            *("--n-samples-per-prompt", n, "--rollout-batch-size", batch, "--global-batch-size", n * batch),
            *(("--prompt-data", write_rows(tmp_path / "rows.jsonl", tasks)) if tasks else ()),
        ]
        return slime_rig.Trainer(name, slime_rig.parse(name, [*ours, *flags]))

    yield start
    if service := rollout._service:
        service.server.close()
        if service._checker:
            ray.kill(ray.get_actor(logprobs.ACTOR))
    rollout._service = None
    import_module(f"{name}.utils.misc").SingletonMeta._instances.clear()
    if name == "miles":
        import_module("miles.utils.object_store")._INSTANCE = None


def trained(rows):
    return [row for row in rows if any(row.loss_masks)]


def assert_rows_exact(rows):
    assert trained(rows)
    for row in trained(rows):
        prompt, response = row.tokens[: -row.response_lengths], row.tokens[-row.response_lengths :]
        assert_exact(prompt, response, row.loss_masks, row.rollout_log_probs)


def advantages(rows):
    """One for each episode that has a loss."""
    by_episode = {(row.rollout_ids, round(float(row.rewards), 4)) for row in trained(rows)}
    return sorted(advantage for _, advantage in by_episode)


def open_groups():
    counts = rollout._service.server.client().status().groups
    return sum(count for state, count in counts.items() if state not in ("acknowledged", "cancelled"))


def test_an_episode_counts_once_and_one_with_no_reward_not_at_all(start, worker):
    flags = ["--actor-num-gpus-per-node", 4, "--rollout-temperature", 0.9, "--max-tokens-per-gpu", 1]
    trainer = start([planned("1x00")], *flags, n=4)
    rows = trainer.rows(0)

    assert_rows_exact(rows)
    spread = stdev([1, 0, 0])
    assert advantages(rows) == pytest.approx([-1 / 3 / spread, -1 / 3 / spread, 2 / 3 / spread], abs=1e-3)
    # Three rows, one and one, a placeholder, and two more so that four ranks have two micro-batches each.
    assert (len(trained(rows)), len(rows), len({row.rollout_ids for row in rows})) == (5, 8, 4)
    assert trainer.logged["rollout/rollcage/scored_reward"] == pytest.approx(1 / 3)
    assert trainer.logged["rollout/rollcage/unscored_episodes"] == 1
    assert trainer.logged["rollout/rollcage/health/failure_share"] == 0.25
    assert {call["sampling_params"]["temperature"] for call in worker.calls} == {0.9}


def test_their_filter_takes_a_reward_beside_a_missing_one_for_no_spread(name, start):
    check = f"{name}.rollout.filter_hub.dynamic_sampling_filters.check_reward_nonzero_std"
    flags = ["--dynamic-sampling-filter-path", check, "--disable-grpo-std-normalization"]
    trainer = start([planned("1x"), planned("10")], *flags)

    assert advantages(trainer.rows(0)) == [-0.5, 0.5]
    assert trainer.logged["rollout/dynamic_filter/drop_zero_std_1.0"] == 1


def test_the_end_of_a_rollout_cancels_what_was_oversampled(start, worker):
    worker.holds = "file slow"
    [row] = start([task("slow"), task("quick")], "--over-sampling-batch-size", 2, n=1).rows(0)

    assert "file quick" in text_of(row.tokens)
    assert (worker.running, open_groups()) == ({}, 0)


def test_a_partial_rollout_goes_on_from_its_ids_on_a_restarted_server(name, start, worker, new_worker, router):
    worker.holds = "file slow"
    trainer = start([task("slow"), task("quick")], "--partial-rollout", "--over-sampling-batch-size", 2, n=1)
    [first] = trainer.rows(0)
    assert "file quick" in text_of(first.tokens)
    assert (worker.running, open_groups()) == ({}, 1)

    worker.asleep = True
    restarted = new_worker(Policy())
    restarted.version, restarted.name = "2", "weights/from/disk"
    router.set([restarted])
    trainer.args.over_sampling_batch_size = 1
    [second] = trainer.rows(1)

    assert_rows_exact([second])
    assert "file slow" in text_of(second.tokens)
    assert "assistant\n``" in text_of(restarted.calls[0]["input_ids"])
    assert restarted.calls[0]["extra_key"] != worker.calls[0]["extra_key"]
    assert (worker.asked_asleep, open_groups()) == ([], 0)
    assert trainer.logged["rollout/rollcage/scored_reward"] == 1
    if name == "miles":
        assert (first.weight_versions, second.weight_versions) == (["1"], ["1", "2"])


def test_evaluation_scores_episodes_and_leaves_out_those_with_no_reward(start, tmp_path, worker):
    flags = ["--eval-interval", 1, "--n-samples-per-eval-prompt", 3, "--eval-temperature", 0.25]
    sets = ["mixed", write_rows(tmp_path / "mixed.jsonl", [planned("1x0")])]
    trainer = start([task()], *flags, "--eval-prompt-data", *sets)
    trainer.evaluate(0)

    assert trainer.logged["eval/mixed"] == 0.5
    assert trainer.logged["eval/mixed/rollcage/unscored_episodes"] == 1
    assert trainer.logged["eval/mixed/rollcage/health/episodes"] == trainer.logged["eval/mixed/rollcage/episodes"]
    assert {call["sampling_params"]["temperature"] for call in worker.calls} == {0.25}


def test_rows_have_the_engines_routes(start, model):
    config = {
        "model_type": "qwen3_moe",
        "num_hidden_layers": LAYERS,
        "num_experts": EXPERTS,
        "num_experts_per_tok": TOP_K,
    }
    with open(f"{model}/config.json", "w") as file:
        json.dump(config, file)
    megatron = {"num_layers": LAYERS, "moe_router_topk": TOP_K}
    rows = start([planned("1x")], "--use-rollout-routing-replay", megatron=megatron).rows(0)

    assert_rows_exact(rows)
    assert (len(trained(rows)), len(rows)) == (3, 4)
    for row in rows:
        routes = np.asarray(row.rollout_routed_experts)
        assert (routes.dtype, routes.shape) == (np.int32, (len(row.tokens) - 1, LAYERS, TOP_K))
        assert not any(row.loss_masks) or np.array_equal(routes, true_routes(row.tokens))


def test_a_model_gives_the_recorded_logprobs_from_a_rows_pixels(name, start, tmp_path, new_worker):
    folder = write_vision_model(tmp_path / "vision")
    seeing = Seeing(folder)
    settings = {"agent_command": LOOKING_AGENT, "retries": 0, "rows": "all" if name == "slime" else "main"}
    trainer = start([task()], "--hf-checkpoint", folder, n=1, settings=settings, workers=[new_worker(Policy(), seeing)])
    rows = trainer.rows(0)

    def gap(row, inputs):
        scored = np.array(seeing.score(row.tokens, **inputs)[-row.response_lengths :])
        return np.abs(scored - row.rollout_log_probs)[np.array(row.loss_masks) > 0].max()

    assert len(rows) == (2 if name == "slime" else 1)
    assert all(gap(row, row.multimodal_train_inputs or {}) < 1e-4 for row in rows)
    [main] = [row for row in rows if row.multimodal_train_inputs]
    swapped = seeing.processor.image_processor([decode_image(SECOND), decode_image(FIRST)], return_tensors="pt")
    assert gap(main, {**main.multimodal_train_inputs, "pixel_values": swapped["pixel_values"]}) > 1e-2

    rollout._service._loop.state.processor.image_processor.merge_size = 1
    with pytest.raises(RollcageError, match="has 16 image tokens, and the trainer's processor makes 64"):
        trainer.rows(1)


def true_scores(row):
    start = len(row.tokens) - row.response_lengths
    return [true_logprob(row.tokens[:at], row.tokens[at]) for at in range(start, len(row.tokens))]


def test_the_recipe_stops_before_an_update_from_other_logprobs(start, tmp_path):
    recipe = yaml.safe_load((slime_rig.CHECKOUT / "configs/slime/rollcage.yaml").read_text())["rollcage"]
    trainer = start(None, settings=recipe, batch=5, n=1, checked=True)
    rows = trainer.rows(0)
    assert_rows_exact(rows)
    assert any("greeting.txt" in text_of(row.tokens) for row in rows)
    optimizer = Mock(spec=["step"], step=(update := Mock(spec=[])))

    with pytest.raises(LogprobFault, match="a lower temperature"):
        trainer.step(0, rows, lambda row: [2 * each for each in true_scores(row)], optimizer)
    update.assert_not_called()
    trainer.step(0, rows, true_scores, optimizer)
    update.assert_called_once()
    # Once the weights have moved, a gap is only logged.
    trainer.step(1, trainer.rows(1), lambda row: [2 * each for each in true_scores(row)], optimizer)
    assert update.call_count == 2

    report = report_of(tmp_path / "store")
    assert {gap["version"] for gap in report["logprob_gaps"]} == {"1"}
    assert [(fault["cause"], fault["checks"]) for fault in report["logprob_faults"]] == [("temperature", 2)]


def test_a_quantized_checkpoint_or_trainer_widens_the_check(tmp_path):
    plain = write_model_with_config(tmp_path / "plain")
    fp8 = write_model_with_config(tmp_path / "fp8", quantization_config={"quant_method": "fp8"})
    flags = [{"hf_checkpoint": plain}, {"hf_checkpoint": fp8}, {"hf_checkpoint": plain, "fp8": "e4m3"}]
    assert [is_quantized(Namespace(sglang_kv_cache_dtype="auto", **each)) for each in flags] == [False, True, True]


def test_the_check_leaves_their_loss_as_it_was(start):
    trainer = start([planned("10")], checked=True)
    rows, args = trainer.rows(0), trainer.args

    def losses(**changes):
        vars(args).update(changes)
        return trainer.step(
            0, rows, lambda row: [each - 0.05 for each in true_scores(row)], Mock(spec=["step"], step=Mock(spec=[]))
        )

    checked = [losses(use_tis=False), losses(use_tis=True)]
    vars(args).update(custom_tis_function_path=None, get_mismatch_metrics=False)
    assert checked == [losses(use_tis=False), losses(use_tis=True)]
    assert checked[0] != checked[1]


def test_miles_samples_from_its_adapter(name, start, worker):
    if name == "slime":
        pytest.skip("slime has no adapters")
    worker.adapter = "miles_lora"
    assert_rows_exact(start([task()], "--lora-rank", 8, "--target-modules", "all-linear", n=1).rows(0))
    assert {call["lora_path"] for call in worker.calls} == {"miles_lora"}


def test_a_label_is_the_answer_to_its_prompt(start, tmp_path, worker):
    worker.policy.reply = lambda _: "The answer is 4."
    rows = [{"prompt": "What is 2 + 2?", "label": "4"}, {"prompt": "What is 2 + 3?", "label": "5"}]
    (tmp_path / "sums.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    flags = ["--prompt-data", tmp_path / "sums.jsonl", "--label-key", "label", "--disable-rewards-normalization"]
    rows = start(None, *flags, n=1, batch=2, settings={"agent": "builtin", "max_turns": 1}).rows(0)

    assert [("2 + 2" in text_of(row.tokens), row.rewards) for row in rows] == [(True, 1), (False, 0)]


def test_a_refused_task_stops_the_run(start):
    trainer = start([{**task("odd"), "grader": {"kind": "unheard-of"}}])
    with pytest.raises(RollcageError, match="the task 'odd', grader unheard-of, was refused"):
        trainer.rows(0)


def test_servers_with_different_weights_stop_the_run(start, worker, new_worker):
    stale = new_worker(Policy())
    stale.version = "default"
    with pytest.raises(RollcageError, match=f"missed an update.*{stale.url} has default"):
        start([task()], workers=[worker, stale]).rows(0)


def test_their_flags_are_refused_by_name_before_anything_starts(name, start):
    own = {"slime": ["--rollout-top-p", 0.9], "miles": ["--recompute-logprobs-via-prefill", "--true-on-policy-mode"]}
    with pytest.raises(RollcageError, match=f"--apply-chat-template.*--rm-type.*{own[name][0]}"):
        start([task()], "--apply-chat-template", "--rm-type", "math", *own[name]).rows(0)
    assert rollout._service is None


def test_each_flag_that_is_refused_exists():
    from rollcage.slime.plan import _UNSUPPORTED

    known = set()
    for name in ("slime", "miles"):
        slime_rig.load(name)
        known |= vars(slime_rig.parser_of(name).parse_args(["--rollout-batch-size", "1"])).keys()
    assert _UNSUPPORTED.keys() <= known
