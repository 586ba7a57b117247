"""The real Tinker SDK against a double of its service, with episodes from a live Rollcage."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import tinker
from support import END, TWO_ROW_AGENT, assert_exact, task, text_of, true_logprob
from tinker_double import TinkerDouble

from rollcage import LogprobFault, RollcageError
from rollcage.tinker import Checker, Sampler, to_datums

RECIPE = Path(__file__).parents[3] / "configs/tinker/train.py"


@pytest.fixture
def double(monkeypatch):
    with TinkerDouble() as service:
        monkeypatch.setenv("TINKER_BASE_URL", service.url)
        monkeypatch.setenv("TINKER_API_KEY", "tml-test")
        monkeypatch.setenv("TINKER_TELEMETRY", "0")
        yield service
    assert service.unknown_routes == []


@pytest.fixture
def trainer(double):
    service = tinker.ServiceClient()
    yield service.create_lora_training_client("tiny").result()
    service.close("success").result()


@pytest.fixture
def sampler(trainer):
    return Sampler(trainer.save_weights_and_get_sampling_client().result(), version=0)


def next_weights(trainer):
    trainer.optim_step(tinker.AdamParams(learning_rate=1e-5)).result()
    return trainer.save_weights_and_get_sampling_client().result()


def sent(trainer, double, datums, loss="importance_sampling"):
    """The datums as the service received them."""
    output = trainer.forward_backward(datums, loss).result()
    assert len(output.loss_fn_outputs) == len(datums)
    assert double.batches[-1].loss_fn == loss
    return double.batches[-1].data


def assert_on_policy(datum, weights):
    """A target with an advantage has those weights' logprob given the input up to it, and any other has 0."""
    assert datum.keys() == {"input", "target_tokens", "logprobs", "advantages"}
    assert datum["input"][1:] == datum["target_tokens"][:-1]
    assert any(datum["advantages"])
    assert datum["logprobs"] == [
        true_logprob(datum["input"][: at + 1], target) - weights if advantage else 0
        for at, (target, advantage) in enumerate(zip(datum["target_tokens"], datum["advantages"], strict=True))
    ]


def trained(datum):
    """The text that has an advantage, and that advantage."""
    pairs = [(i, value) for i, value in zip(datum["target_tokens"], datum["advantages"], strict=True) if value]
    (advantage,) = {value for _, value in pairs}
    return text_of(i for i, _ in pairs), advantage


@pytest.mark.parametrize("loss", ["importance_sampling", "ppo"])
def test_only_sampled_tokens_reach_the_loss(serve, sampler, trainer, double, loss):
    groups = serve(sampler.generate).client().rollout([task("coin")], n=2)
    data = sent(trainer, double, to_datums(groups), loss)
    for datum in data:
        assert_on_policy(datum, weights=0)
    assert sorted(map(trained, data)) == [
        ("```bash\ntouch coin\n```<|im_end|>Done.<|im_end|>", 0.5),
        ("```bash\ntouch edge\n```<|im_end|>Done.<|im_end|>", -0.5),
    ]


def test_every_row_of_an_episode_has_its_advantage(serve, sampler, trainer, double):
    groups = serve(sampler.generate, agent_command=TWO_ROW_AGENT).client().rollout([task("coin")], n=2, rows="all")
    data = sent(trainer, double, to_datums(groups))
    for datum in data:
        assert_on_policy(datum, weights=0)
    assert sorted(trained(datum)[1] for datum in data) == [-0.5, -0.5, 0.5, 0.5]
    assert sum(value != 0 for datum in data for value in datum["advantages"]) == groups[0].sampled_tokens


def test_an_episode_with_no_reward_is_neither_trained_nor_in_the_baseline(serve, sampler, trainer, double):
    sessions = []

    async def failing_once(request):
        sessions.append(request.session_id)
        if request.session_id == sessions[0]:
            raise RuntimeError("this replica is down")
        return await sampler.generate(request)

    (group,) = serve(failing_once).client().rollout([task("coin")], n=3)
    assert [episode.outcome for episode in group.episodes if episode.reward is None] == ["engine_failed"]
    assert sorted(trained(datum)[1] for datum in sent(trainer, double, to_datums([group]))) == [-0.5, 0.5]


def test_a_swap_leaves_a_running_generation_its_own_version(serve, sampler, trainer, double):
    client = serve(sampler.generate).client()
    client.resume(0)
    double.open.clear()
    group_id = client.submit(task(), n=1)
    assert double.sampling.wait(60)
    sampler.swap(next_weights(trainer), version=1)
    client.resume(1)
    double.open.set()

    (episode,) = client.wait(group_id).episodes
    (row,) = episode.trajectories
    assert [span.version for span in row.version_spans] == [0, 1]
    assert episode.staleness == 1
    for span in row.version_spans:
        for at in range(span.start, span.end):
            expected = true_logprob(row.prompt_ids + row.response_ids[:at], row.response_ids[at]) - span.version
            assert row.response_logprobs[at] == expected


def test_a_pause_holds_calls_for_the_new_weights(serve, sampler, trainer, double):
    client = serve(sampler.generate).client()
    with client.updating(1):
        group_id = client.submit(task(), n=1)
        assert not double.sampling.wait(3)
        sampler.swap(next_weights(trainer), version=1)

    (row,) = client.wait(group_id).episodes[0].trajectories
    assert (row.min_version, row.max_version) == (1, 1)
    unshifted = [value + kept for value, kept in zip(row.response_logprobs, row.response_mask, strict=True)]
    assert_exact(row.prompt_ids, row.response_ids, row.response_mask, unshifted)


def test_weights_that_change_in_flight_have_no_version(serve, trainer):
    sampler = Sampler(trainer.save_weights_and_get_sampling_client(kind="inflight").result(), version=None)
    client = serve(sampler.generate).client()
    client.resume(3)
    (row,) = client.rollout([task()], n=1)[0].episodes[0].trajectories
    assert {span.version for span in row.version_spans} == {None}


def test_sampling_reaches_tinker_and_is_trained_only_when_plain_or_allowed(serve, sampler, double):
    client = serve(sampler.generate).client()
    plain = {"temperature": 1, "top_p": 1, "top_k": -1, "max_tokens": 7}
    for change in ({"temperature": 0.5}, {"top_p": 0.5}, {"top_k": 5}):
        groups = client.rollout([task()], n=1, sampling={**plain, **change})
        params = double.samples[-1]["sampling_params"]
        assert END in params.pop("stop")
        assert params == {**plain, **change}
        with pytest.raises(RollcageError, match="do not account for"):
            to_datums(groups)
        assert len(to_datums(groups, any_sampling=True)) == 1


def test_a_sampler_with_other_weights_stops_only_the_first_step(serve, sampler, trainer):
    client = serve(sampler.generate).client()
    groups = client.rollout([task("coin")], n=2)
    data, check = to_datums(groups), Checker(client)
    clean = check(groups, data, trainer.forward_backward(data, "ppo").result(), 0)
    assert (clean.largest, clean.judged) == (0, groups[0].sampled_tokens)
    next_weights(trainer)
    output = trainer.forward_backward(data, "ppo").result()
    assert check(groups, data, output, 1).fault is None
    assert check(groups, data, output, 0).fault.cause == "weights"
    with pytest.raises(LogprobFault, match="another checkpoint"):
        Checker(client)(groups, data, output, 0)


def test_routes_are_refused_at_the_start_and_images_at_a_row_that_has_one(serve, monkeypatch):
    client = serve().client()
    groups, status = client.rollout([task()], n=2), client.status()
    monkeypatch.setattr(client, "status", lambda: status)
    status = status.model_copy(update={"images": True})
    Checker(client)
    groups[0].episodes[0].trajectories[0].images.append(object())
    with pytest.raises(RollcageError, match="--images placeholder"):
        to_datums(groups)
    status = status.model_copy(update={"routed_experts": True})
    with pytest.raises(RollcageError, match="--routed-experts"):
        Checker(client)


def test_eval_groups_are_refused(serve, sampler):
    groups = serve(sampler.generate).client().rollout([task()], n=1, purpose="eval")
    assert groups[0].episodes[0].reward == 1
    with pytest.raises(RollcageError, match="is for eval, and must not be trained on"):
        to_datums(groups)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("error", "the sampler is broken"), ("no_logprobs", "no logprobs"), ("no_stop_id", "not on a stop id")],
)
def test_a_bad_sample_gives_no_reward_and_no_data(serve, sampler, double, fault, cause):
    double.fault = fault
    groups = serve(sampler.generate).client().rollout([task()], n=1)
    (episode,) = groups[0].episodes
    assert (episode.outcome, episode.reward) == ("engine_failed", None)
    assert cause in episode.detail
    assert to_datums(groups) == []


def run_recipe(tmp_path, model, tasks, *flags):
    path = tmp_path / "tasks.jsonl"
    path.write_text("".join(json.dumps(one) + "\n" for one in tasks))
    command = [sys.executable, RECIPE, "--model", model, "--tasks", path, "-n", "2", "--groups", "1", *flags]
    return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=240)


def test_the_recipe_trains_each_step_on_its_own_weights(tmp_path, model, double):
    result = run_recipe(tmp_path, model, [task("coin"), task("done")], "--steps", "3")
    assert result.returncode == 0, result.stderr
    assert "DEPRECATED" not in result.stderr
    assert [json.loads(line) for line in result.stdout.splitlines()] == [
        {"step": 1, "reward": 0.5, "unscored": 0, "rows": 2},
        {"step": 2, "reward": 1, "unscored": 0, "rows": 0},
        {"step": 3, "reward": 0.5, "unscored": 0, "rows": 2},
        {"checkpoint": "tinker://model/weights/final"},
    ]
    assert [batch.weights for batch in double.batches] == [0, 1]
    for batch in double.batches:
        for datum in batch.data:
            assert_on_policy(datum, batch.weights)


def test_the_recipe_logs_health_to_weights_and_biases(tmp_path, model, double, monkeypatch):
    for name, value in {"MODE": "offline", "DIR": str(tmp_path), "ERROR_REPORTING": "false", "SILENT": "true"}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    result = run_recipe(tmp_path, model, [task("coin")], "--steps", "1", "--wandb", "trial")
    assert result.returncode == 0, result.stderr
    [log] = tmp_path.glob("wandb/offline-run-*/*.wandb")
    assert re.search(rb"rollcage/health/mean_reward.{2,4}0\.5", log.read_bytes(), re.DOTALL)


def test_the_recipe_stops_when_nothing_is_scored(tmp_path, model, double):
    result = run_recipe(tmp_path, model, [task(setup="exit 1")])
    assert result.returncode == 1
    assert "no episode got a reward" in result.stderr
    assert double.batches == []
