"""Faults that only the trainer can see, planted between a real GRPOTrainer and an engine with real weights."""

import json
import os
import subprocess
from collections import Counter
from functools import cache
from pathlib import Path

import pytest
import torch
from support import task
from test_trl import ANY_TEXT_AGENT, request
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import GRPOConfig, GRPOTrainer

from rollcage import EngineServer, LocalServer, LogprobFault
from rollcage.server import find_command
from rollcage.trl import Rollouts, dataset, reward
from rollcage.trl.sampler import sample_batch

CACHES = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
MODELS = Path(os.environ.get("ROLLCAGE_CACHE") or CACHES / "rollcage", "models")
INSTRUCT, BASE = MODELS / "HuggingFaceTB--SmolLM2-135M-Instruct", MODELS / "HuggingFaceTB--SmolLM2-135M"
EPISODES, REPLY_TOKENS = 4, 32


def load(folder, dtype=torch.bfloat16):
    return AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)


@pytest.fixture(scope="module")
def sample():
    """At temperature 1, whatever was asked. Every test gets the same seeded replies."""
    weights = load(INSTRUCT)

    @cache
    def sample(prompt, seed):
        asked = request(list(prompt), max_tokens=REPLY_TOKENS, stop_ids=[weights.config.eos_token_id])
        return sample_batch(weights, [asked], [seed])[0]

    return sample


@pytest.fixture
def train(sample, tmp_path):
    """Gives the count of updates, the error if any, and the report."""
    seen = Counter()

    def generate(asked):
        prompt = tuple(asked.prompt_ids)
        seen[prompt] += 1
        return sample(prompt, seen[prompt])

    def run(weights, kind=GRPOTrainer, **settings):
        args = GRPOConfig(
            str(tmp_path / "out"),
            **{"use_cpu": True, "bf16": True, "report_to": "none", "save_strategy": "no", "disable_tqdm": True},
            **{"num_generations": EPISODES, "per_device_train_batch_size": 2, "gradient_accumulation_steps": 2},
            **{"max_steps": 1, "max_completion_length": REPLY_TOKENS, **settings},
        )
        store, error = tmp_path / "store", None
        with (
            EngineServer(generate, context_length=2048, logprobs_mode="tempered_logprobs") as engine,
            LocalServer(model=INSTRUCT, engine=engine, store=store, agent_command=ANY_TEXT_AGENT) as server,
        ):
            parts = {"train_dataset": dataset([task()]), "processing_class": AutoTokenizer.from_pretrained(INSTRUCT)}
            trainer = kind(weights, reward, args, **parts, rollout_func=Rollouts(client=server.async_client()))
            try:
                trainer.train()
            except LogprobFault as fault:
                error = fault
        report = json.loads(subprocess.check_output([*find_command(), "report", "--store", store, "--json"]))
        print(error, report["logprob_gaps"])
        return trainer.state.global_step, error, report

    return run


def assert_stopped(result, cause, words):
    updates, error, report = result
    assert updates == 0
    assert error.check.fault.cause == cause and words in str(error)
    assert [fault["cause"] for fault in report["logprob_faults"]] == [cause]


def test_a_clean_run_in_bfloat16_goes_on(train):
    updates, error, report = train(load(INSTRUCT))
    assert (updates, error, report["logprob_faults"]) == (1, None, [])
    (gap,) = report["logprob_gaps"]
    assert gap["version"] == 0 and gap["tokens"] > 100 and 0.001 < gap["mean"] < 0.1


def test_the_base_model_is_caught(train):
    assert_stopped(train(load(BASE)), "weights", "another checkpoint")


def test_a_checkpoint_three_steps_away_is_caught(train):
    weights = load(INSTRUCT, torch.float32)
    ids = AutoTokenizer.from_pretrained(INSTRUCT)(ANY_TEXT_AGENT, return_tensors="pt").input_ids[:, :64]
    optimizer = torch.optim.AdamW(weights.parameters(), lr=5e-4)
    for _ in range(3):
        weights(ids, labels=ids).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    assert_stopped(train(weights.bfloat16()), "weights", "another checkpoint")


@pytest.mark.parametrize(("temperature", "word"), [(0.8, "lower"), (1.2, "higher")])
def test_an_engine_that_ignores_the_temperature_is_caught(train, temperature, word):
    assert_stopped(train(load(INSTRUCT), temperature=temperature), "temperature", f"a {word} temperature")


class ShiftsItsMask(GRPOTrainer):
    def _generate_and_score_completions(self, inputs):
        batch = super()._generate_and_score_completions(inputs)
        return {**batch, "tool_mask": torch.nn.functional.pad(batch["tool_mask"], (1, -1))}


def test_a_mask_shifted_by_one_is_caught(train):
    assert_stopped(train(load(INSTRUCT), ShiftsItsMask), "mask", "shifted by one")
