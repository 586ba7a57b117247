"""The real GRPOTrainer, on a tiny real model, with episodes from a live Rollcage."""

import json
import os
import socket
import sqlite3
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path
from unittest.mock import AsyncMock, MagicMock

import pytest
import torch
from support import CONTEXT, END, PAD, TEMPLATE, TWO_ROW_AGENT, VOCAB_SIZE, assert_exact, task, text_of
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from transformers import (
    AutoTokenizer,
    CLIPImageProcessorPil,
    CLIPVisionConfig,
    LlamaConfig,
    LlamaForCausalLM,
    LlavaConfig,
    LlavaForConditionalGeneration,
    LlavaProcessor,
    ProcessorMixin,
)
from trl import GRPOConfig, GRPOTrainer
from trl.chat_template_utils import qwen3_chat_template

from rollcage import EngineRequest, RollcageError, TooFewGroups
from rollcage.trl import Rollouts, dataset, reward
from rollcage.trl.sampler import sample_batch

RECIPE = Path(__file__).parents[3] / "configs/trl"
sys.path.append(str(RECIPE))

# Two turns, whatever the model says. It wins if the first reply begins in ASCII.
ANY_TEXT_AGENT = r"""/rollcage/bin/node --input-type=module -e '
import { readFileSync, writeFileSync } from "node:fs";
const { task, gateway_url } = JSON.parse(Buffer.from(readFileSync(0, "utf8"), "base64"));
const messages = [];
for (const content of [task, "And then?"]) {
  messages.push({ role: "user", content });
  const reply = await fetch(gateway_url + "/chat/completions", { method: "POST", body: JSON.stringify({ messages }) });
  messages.push((await reply.json()).choices[0].message);
}
if (messages[1].content.charCodeAt(0) < 128) writeFileSync(task.match(/file (\w+)/)[1], "");'"""


@pytest.fixture
def weights(model):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    tokens = {"vocab_size": VOCAB_SIZE, "eos_token_id": END, "pad_token_id": PAD, "bos_token_id": None}
    config = LlamaConfig(**sizes, **tokens, max_position_embeddings=CONTEXT, initializer_range=0.2)
    llama = LlamaForCausalLM(config)
    llama.save_pretrained(model)
    return llama.eval()


class WatchedTrainer(GRPOTrainer):
    """Keeps each batch as the loss gets it, with the trainer's own logprobs for it."""

    def _generate_and_score_completions(self, inputs):
        batch = super()._generate_and_score_completions(inputs)
        ids = torch.cat([batch["prompt_ids"], batch["completion_ids"]], dim=1)
        mask = torch.cat([batch["prompt_mask"], batch["completion_mask"]], dim=1)
        with torch.no_grad():
            own, *_ = self._get_per_token_logps_and_entropies(self.model, ids, mask, batch["completion_ids"].shape[1])
        trained = (batch["completion_mask"] * batch["tool_mask"]).bool()
        self.batches.append({**batch, "own": own, "trained": trained, "episodes": [each["episode"] for each in inputs]})
        return batch


@pytest.fixture
def trainer_for(model, weights, tmp_path):
    def build(rollouts, tasks, rewards=reward, extras=None, **settings):
        defaults = {"max_steps": 1, "num_generations": 4, "per_device_train_batch_size": 4, "logging_steps": 1}
        quiet = {"use_cpu": True, "bf16": False, "report_to": "none", "save_strategy": "no", "disable_tqdm": True}
        args = GRPOConfig(str(tmp_path / "out"), **{**defaults, **quiet, **settings})
        data = dataset(tasks)
        trainer = WatchedTrainer(
            str(model), rewards, args, train_dataset=data, eval_dataset=data, rollout_func=rollouts, **(extras or {})
        )
        trainer.batches = []
        return trainer

    return build


def test_it_trains_on_its_own_weights_at_each_step(trainer_for):
    with Rollouts(agent_command=ANY_TEXT_AGENT, eval_sampling={"temperature": 0}) as rollouts:
        settings = {"per_device_train_batch_size": 8, "per_device_eval_batch_size": 4, "num_generations_eval": 2}
        tasks = [task("a"), task("a_longer_name")]
        trainer = trainer_for(
            rollouts,
            tasks,
            max_steps=2,
            learning_rate=0.02,
            temperature=0.8,
            top_p=0.9,
            max_completion_length=6,
            **settings,
        )
        before = trainer.model.lm_head.weight.clone()
        trainer.train()
        trainer.evaluate()

    assert (trainer.model.lm_head.weight - before).abs().max() > 0.01
    *training, evaluation = trainer.batches
    for step, batch in enumerate(training):
        assert (batch["own"] - batch["sampling_per_token_logps"]).abs()[batch["trained"]].max() < 1e-4
        rows = [row for episode in batch["episodes"] for row in episode.trajectories]
        assert [(row.num_turns, row.min_version, row.max_version) for row in rows] == [(2, step, step)] * 8
        assert (
            int(batch["trained"].sum()) == sum(sum(row.response_mask) for row in rows) < batch["completion_mask"].sum()
        )
    assert rollouts.logprob_gap.tokens == int(training[0]["trained"].sum())
    assert rollouts.logprob_gap.largest < 1e-4
    [row] = evaluation["episodes"][0].trajectories
    assert (len(training), row.sampling["temperature"], row.logprobs_mode, row.min_version) == (2, 0, "raw_logprobs", 2)


def write_tasks(folder, *tasks):
    (folder / "tasks.jsonl").write_text("".join(f"{json.dumps(each)}\n" for each in tasks))
    return folder / "tasks.jsonl"


def test_health_reaches_tensorboard_for_each_step_and_for_a_whole_evaluation(trainer_for, serve, tmp_path):
    rollouts = Rollouts(client=serve().async_client(), check_logprobs=False)
    settings = {"num_generations": 2, "per_device_eval_batch_size": 2, "report_to": "tensorboard"}
    trainer = trainer_for(rollouts, [task("coin"), task("done")], **settings)
    trainer.train()
    trainer.evaluate()

    logged = {}
    for file in tmp_path.glob("out/**/events.out.tfevents.*"):
        events = EventAccumulator(str(file)).Reload()
        logged |= {tag: [event.value for event in events.Scalars(tag)] for tag in events.Tags()["scalars"]}
    for phase in ("train", "eval"):
        names = ("episodes", "mean_reward", "pass_at_2", "no_signal_share")
        assert [logged[f"{phase}/rollcage/health/{name}"] for name in names] == [[4], [0.75], [1], [0.5]]
        assert 0 < logged[f"{phase}/rollcage/health/mean_reward_low"][0] < 0.75


def test_draw_keeps_to_the_training_tasks_fills_a_short_batch_and_leaves_evaluation(trainer_for, serve, tmp_path):
    tasks = write_tasks(tmp_path, task("coin"), task("done"), task("coin", id="held-out"))
    server = serve(tasks=tasks, max_pending=1)
    rollouts = Rollouts(client=server.async_client(), draw=True, max_groups=2, check_logprobs=False)
    trainer = trainer_for(rollouts, ["done", "coin"], num_generations=2, per_device_eval_batch_size=4)
    trainer.train()
    trainer.evaluate(dataset(["done", "done"]))
    training, evaluation = trainer.batches
    assert sorted(episode.reward for episode in training["episodes"][:2]) == [0, 1]
    assert (len(training["episodes"]), [episode.reward for episode in evaluation["episodes"]]) == (4, [1] * 4)
    with closing(sqlite3.connect(tmp_path / "store/ledger.db")) as ledger:
        assert sorted(ledger.execute("SELECT task_id FROM drawn_groups")) == [("coin",), ("done",)]

    with pytest.raises(TooFewGroups, match="found none of 2"):
        trainer_for(rollouts, ["done", "done"], num_generations=2).train()
    with pytest.raises(RollcageError, match="must hold ids"):
        trainer_for(rollouts, [task("coin"), "done"], num_generations=2).train()


def test_a_new_training_forgets_the_rewards_of_the_last(trainer_for, tmp_path):
    tasks = write_tasks(tmp_path, task("a"), task("b"))
    for name in "ab":
        with Rollouts(agent_command=ANY_TEXT_AGENT, tasks=tasks, check_logprobs=False) as rollouts:
            settings = {"num_generations": 2, "per_device_train_batch_size": 2, "max_completion_length": 2}
            trainer_for(rollouts, [name], **settings).train()
    with closing(sqlite3.connect(tmp_path / "out/rollcage/ledger.db")) as ledger:
        assert list(ledger.execute("SELECT task_id FROM task_rewards")) == [("b",)]


def bonus(completions, **_):
    return [5.0] * len(completions)


@pytest.mark.parametrize("rewards", [[reward], [reward, bonus]])
def test_an_episode_with_no_reward_has_no_loss_and_no_vote(trainer_for, serve, policy, rewards):
    plans = iter(["touch done", None, "true", "true"])
    by_session = {}

    async def generate(request):
        if request.session_id not in by_session:
            by_session[request.session_id] = next(plans)
        plan = by_session[request.session_id]
        if plan is None:
            raise RuntimeError("out of memory")
        policy.reply = lambda prompt: f"```bash\n{plan}\n```" if "Output" not in prompt.split("user\n")[-1] else "Done."
        return await policy.generate(request)

    trainer = trainer_for(
        Rollouts(client=serve(generate).async_client(), check_logprobs=False), [task()], rewards, scale_rewards="none"
    )
    trainer.train()
    [batch] = trainer.batches
    by_reward = {
        each.reward: float(advantage) for each, advantage in zip(batch["episodes"], batch["advantages"], strict=True)
    }
    assert by_reward == pytest.approx({1: 2 / 3, None: 0, 0: -1 / 3})
    assert [bool(row.any()) for row in batch["trained"]] == [each.reward is not None for each in batch["episodes"]]
    assert trainer.state.log_history[0]["rollcage/unscored_share"] == 0.25


def test_one_row_is_given_with_its_share(trainer_for, serve):
    rollouts = Rollouts(
        client=serve(agent_command=TWO_ROW_AGENT).async_client(), rows="most_sampled", check_logprobs=False
    )
    trainer = trainer_for(rollouts, [task()], num_generations=2, per_device_train_batch_size=2)
    trainer.train()
    [batch] = trainer.batches
    assert_exact(
        *(batch[key][0].tolist() for key in ("prompt_ids", "completion_ids", "tool_mask", "sampling_per_token_logps"))
    )
    episode = batch["episodes"][0]
    assert [row.kind for row in episode.trajectories] == ["branch"]
    share = trainer.state.log_history[0]["rollcage/delivered_share"]
    assert share == pytest.approx(int(batch["trained"][0].sum()) / episode.sampled_tokens) and share < 1


def test_an_engine_that_falls_behind_later_is_logged_and_the_run_goes_on(
    trainer_for, serve, weights, monkeypatch, caplog
):
    monkeypatch.setattr("rollcage.trl.rollouts.RECHECK_STEPS", 1)
    server = serve(lambda asked: sample_batch(weights, [asked], [asked.seed])[0], agent_command=ANY_TEXT_AGENT)
    settings = {"max_steps": 2, "learning_rate": 0.3, "max_completion_length": 16}
    trainer = trainer_for(
        Rollouts(client=server.async_client()), [task()], lambda completions, **_: [0, 1, 2, 3], **settings
    )
    trainer.train()
    assert trainer.state.global_step == 2 and caplog.text.count("another checkpoint") == 1


def test_dropout_and_rows_that_trl_masks_are_no_fault(trainer_for):
    with Rollouts(agent_command=ANY_TEXT_AGENT) as rollouts:
        trainer = trainer_for(rollouts, [task()], max_completion_length=16, mask_truncated_completions=True)
        trainer.train()
        trainer = trainer_for(rollouts, [task()], max_completion_length=16)
        for layer in trainer.model.model.layers:
            layer.self_attn.attention_dropout = 0.5
        trainer.train()
    assert trainer.model.training and rollouts.logprob_gap.tokens > 64 and rollouts.logprob_gap.largest < 1e-4


def test_a_server_that_could_show_images_is_refused_only_at_a_row_with_one(trainer_for, serve, monkeypatch):
    server = serve()
    client, status = server.async_client(), server.client().status()
    monkeypatch.setattr(client, "status", AsyncMock(return_value=status.model_copy(update={"images": True})))
    trainer_for(Rollouts(client=client, check_logprobs=False), [task()]).train()

    async def with_an_image(*args, rollout=client.rollout, **options):
        groups = await rollout(*args, **options)
        groups[0].episodes[0].trajectories[0].images.append(MagicMock())
        return groups

    monkeypatch.setattr(client, "rollout", with_an_image)
    with pytest.raises(RollcageError, match="has images.*--images placeholder"):
        trainer_for(Rollouts(client=client), [task()]).train()


def test_a_server_with_routes_is_refused_before_any_episode(trainer_for, serve, monkeypatch):
    server = serve()
    client, status = server.async_client(), server.client().status()
    monkeypatch.setattr(client, "status", AsyncMock(return_value=status.model_copy(update={"routed_experts": True})))
    with pytest.raises(RollcageError, match="--routed-experts"):
        trainer_for(Rollouts(client=client), [task()]).train()
    assert not any(server.client().status().groups.values())


def test_what_cannot_be_honoured_is_refused(trainer_for):
    with pytest.raises(RollcageError, match="repetition_penalty"):
        trainer_for(Rollouts(agent="builtin"), [task()], repetition_penalty=1.1).train()
    with pytest.raises(RollcageError, match=r"rollcage\.trl\.dataset"):
        Rollouts(agent="builtin")(["Plain text."] * 4, trainer_for(Rollouts(), [task()]))
    with pytest.raises(RollcageError, match="nothing would update"):
        trainer_for(Rollouts(agent="builtin", engine="http://127.0.0.1:1"), [task()]).train()
    with pytest.raises(RollcageError, match="vllm_structured_outputs_regex"):
        trainer_for(Rollouts(agent="builtin"), [task()], vllm_structured_outputs_regex="a+").train()
    with pytest.raises(ValueError, match="one row"):
        Rollouts(rows="all")


def double(number: int) -> int:
    """Doubles a number.

    Args:
        number: Any number.
    """
    return 2 * number


class EnvironmentWithoutTools:
    def reset(self, **_):
        return None


@pytest.mark.parametrize("extras", [{"tools": [double]}, {"environment_factory": EnvironmentWithoutTools}])
def test_trls_own_tools_are_refused_before_any_episode(trainer_for, model, tmp_path, extras):
    # TRL takes tools only with a template whose calls it can parse.
    (model / "chat_template.jinja").write_text(qwen3_chat_template)
    with Rollouts(agent_command=ANY_TEXT_AGENT) as rollouts:
        trainer = trainer_for(rollouts, [task()], extras=extras, max_completion_length=2)
        with pytest.raises(RollcageError, match="give the tools to the agent"):
            trainer.train()
    assert not (tmp_path / "out/rollcage").exists()


def test_the_trainers_template_arguments_reach_the_prompt(trainer_for, model):
    (model / "chat_template.jinja").write_text("{{ motto }}" + TEMPLATE)
    with Rollouts(agent_command=ANY_TEXT_AGENT) as rollouts:
        trainer = trainer_for(rollouts, [task()], max_completion_length=2, chat_template_kwargs={"motto": "Be brief."})
        trainer.train()
    assert text_of(trainer.batches[0]["prompt_ids"][0].tolist()).startswith("Be brief.<|im_start|>")


def test_template_arguments_that_would_be_dropped_are_refused(trainer_for, serve):
    running = serve().async_client()
    for rollouts, cause in [(Rollouts(client=running), "running server"), (Rollouts(template_args={"a": 2}), "differ")]:
        with pytest.raises(RollcageError, match=f"chat_template_kwargs.*{cause}"):
            trainer_for(rollouts, [task()], chat_template_kwargs={"a": 1}).train()


def test_a_model_that_accepts_images_trains_on_text(trainer_for, model, weights):
    tokenizer = AutoTokenizer.from_pretrained(model, extra_special_tokens={"image_token": "<image>"})
    LlavaProcessor(CLIPImageProcessorPil(), tokenizer, patch_size=4, chat_template=TEMPLATE).save_pretrained(model)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 2, "num_attention_heads": 1}
    weights.config.vocab_size = len(tokenizer)
    vision = CLIPVisionConfig(**sizes, image_size=8, patch_size=4)
    config = LlavaConfig(vision_config=vision, text_config=weights.config, image_token_index=VOCAB_SIZE)
    LlavaForConditionalGeneration(config).save_pretrained(model)
    with Rollouts(agent_command=ANY_TEXT_AGENT) as rollouts:
        trainer = trainer_for(rollouts, [task()], max_completion_length=4)
        assert isinstance(trainer.processing_class, ProcessorMixin)
        trainer.train()
    assert rollouts.logprob_gap.tokens > 16 and rollouts.logprob_gap.largest < 1e-4


@pytest.fixture
def with_vllm(trainer_for, serve, weights, monkeypatch):
    """A trainer in server mode. Its engine is the model itself, and TRL's link to vLLM a mock."""

    def generate(request):
        return sample_batch(weights, [request], [request.seed])[0]

    def build(logprobs_mode="processed_logprobs", **settings):
        link = MagicMock(return_sampling_mask=False)
        server = {"logprobs_mode": logprobs_mode, "return_sampling_mask": False}
        link.vllm_client.get_server_info.return_value = {"model_config": server}
        monkeypatch.setattr("trl.trainer.grpo_trainer.VLLMGeneration", lambda **_: link)
        rollouts = Rollouts(client=serve(generate, agent_command=ANY_TEXT_AGENT).async_client())
        return trainer_for(rollouts, [task()], use_vllm=True, vllm_mode="server", max_completion_length=4, **settings)

    return build


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"top_p": 0.98, "top_k": 512}, "set top_p=1 and top_k=0, or set vllm_importance_sampling_correction=False"),
        ({"top_k": 20}, "set top_p=1 and top_k=0"),
        ({"top_k": 20, "vllm_importance_sampling_correction": False, "off_policy_mask_threshold": 0.5}, "top_k=0"),
        ({"temperature": 0.7, "logprobs_mode": "raw_logprobs"}, "--logprobs-mode processed_logprobs"),
    ],
)
def test_sampling_that_would_spoil_the_ratio_to_vllm_is_refused(with_vllm, settings, cause):
    with pytest.raises(RollcageError, match=cause):
        with_vllm(**settings).train()


def test_with_vllm_the_ratio_is_one_without_truncation(with_vllm):
    trainer = with_vllm(temperature=0.7)
    trainer.train()
    assert trainer.state.log_history[0]["sampling/importance_sampling_ratio/mean"] == pytest.approx(1, abs=1e-3)


def test_with_vllm_truncation_trains_without_the_ratio(with_vllm):
    trainer = with_vllm(top_p=0.9, vllm_importance_sampling_correction=False)
    trainer.train()
    assert trainer.batches[0]["trained"].any()


def on_two_ranks(model, tmp_path, case):
    """Gives what each printed last."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    here = Path(__file__).parent
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    shared |= {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "HF_HUB_OFFLINE": "1"}
    shared["PYTHONPATH"] = os.pathsep.join([str(here.parent), *filter(None, [os.environ.get("PYTHONPATH")])])
    with ExitStack() as stack:
        ranks = []
        for rank in "01":
            env = {**os.environ, **shared, "RANK": rank, "LOCAL_RANK": rank}
            command = [sys.executable, here / "trl_rank.py", model, tmp_path / "out", case]
            ranks.append(stack.enter_context(subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True)))
            stack.callback(ranks[-1].kill)
        outputs = [rank.communicate(timeout=400)[0] for rank in ranks]
    assert [rank.returncode for rank in ranks] == [0, 0]
    return [json.loads(output.splitlines()[-1]) for output in outputs]


def test_a_rank_waits_for_episodes_that_outlast_the_trainers_timeout(model, weights, tmp_path):
    log, _ = on_two_ranks(model, tmp_path, "slow")
    assert (log["reward"], log["rollcage/turns"]) == (0.5, 1)
    assert (log["rollcage/health/mean_reward"], "rollcage/health/mean_reward_low" in log) == (0.5, False)


def test_all_ranks_stop_on_a_fault_that_one_finds(model, weights, tmp_path):
    assert on_two_ranks(model, tmp_path, "faulty") == [{"updates": 0, "cause": "mask"}] * 2


def request(prompt, **settings):
    neutral = {"temperature": 1, "top_p": 1, "top_k": -1, "max_tokens": 1, "stop_ids": [], "cache_salt": None}
    return EngineRequest(session_id="s", prompt_ids=prompt, **{**neutral, **settings})


def test_a_mixed_batch_samples_as_each_request_would_alone(weights):
    requests = [
        request([1, 2, 3], max_tokens=2),
        request([4], max_tokens=9, temperature=0.5),
        request([1, 2, 3], max_tokens=7, top_k=5),
        request([5, 6, 7, 8, 9], max_tokens=30, stop_ids=list(range(60))),
    ]
    for seed, (asked, got) in enumerate(zip(requests, sample_batch(weights, requests, range(4)), strict=True)):
        assert got.ids == sample_batch(weights, [asked], [seed])[0].ids
        logits = weights(torch.tensor([asked.prompt_ids + got.ids[:-1]])).logits[0, len(asked.prompt_ids) - 1 :]
        expected = (logits / asked.temperature).log_softmax(-1)[range(len(got.ids)), got.ids]
        assert got.logprobs == pytest.approx(expected.tolist(), abs=1e-4)
    assert got.ids[-1] < 60 <= min(got.ids[:-1], default=60)


@pytest.mark.parametrize("settings", [{"top_k": 3}, {"top_p": 0.1}])
def test_truncation_keeps_the_likeliest_tokens_in_proportion(weights, settings):
    best, ids = weights(torch.tensor([[1, 2]])).logits[0, -1].softmax(-1).sort(descending=True)
    kept = settings.get("top_k") or int((best.cumsum(-1) < settings["top_p"]).sum()) + 1
    drawn = Counter(each.ids[0] for each in sample_batch(weights, [request([1, 2], **settings)] * 2000, range(2000)))
    expected = dict(zip(ids[:kept].tolist(), (best[:kept] / best[:kept].sum()).tolist(), strict=True))
    assert {token: count / 2000 for token, count in drawn.items()} == pytest.approx(expected, abs=0.04)


def test_the_recipes_tasks_need_their_solution_and_are_held_out(tmp_path):
    from shell_tasks import shell_tasks

    train, held_out = shell_tasks(80, 0, held_out=False), shell_tasks(48, 0, held_out=True)
    assert not {each["prompt"] for each in train} & {each["prompt"] for each in held_out}
    for at, each in enumerate(train + held_out):
        (folder := tmp_path / str(at)).mkdir()
        for name, text in each["files"].items():
            (folder / name).write_text(text)
        scripts = [each["grader"]["command"], each["solution"], each["grader"]["command"]]
        passed = [
            subprocess.run(["sh", "-c", script], cwd=folder, capture_output=True).returncode == 0 for script in scripts
        ]
        assert passed == [False, True, True], each["id"]


def test_the_recipe_runs(model, weights, tmp_path):
    flags = ["--model", model, "--steps", "2", "--tokens", "20", "--held-out", "2", "--out", tmp_path / "learn"]
    subprocess.run([sys.executable, RECIPE / "train.py", *flags], check=True, env={**os.environ, "HF_HUB_OFFLINE": "1"})
    result = json.loads((tmp_path / "learn/result.json").read_text())
    assert (list(result["held_out"]), list(result["train"])) == (["0", "1"], ["0"])
    assert result["sampled_tokens"] == result["logprob_gap"]["tokens"] > 16 and result["logprob_gap"]["mean"] < 0.001
    assert (tmp_path / "learn/curve.png").read_bytes().startswith(b"\x89PNG")
