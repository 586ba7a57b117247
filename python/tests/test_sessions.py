"""Agents that run outside any sandbox, on the real OpenAI SDK and a live server that has no agent of its own."""

import asyncio
import json
import math
import random
import re
import subprocess
import time
from pathlib import Path

import openai
import pytest
from support import END, ask, assert_exact, text_of

from rollcage import Generation, RollcageError
from rollcage.server import find_command

MANUAL = Path(__file__).parents[2] / "docs/elsewhere.md"
TOOLS = [{"type": "function", "function": {"name": "open", "parameters": {"properties": {"box": {"type": "string"}}}}}]
TOOL_TEMPLATE = (
    "{% if tools %}{{ '<|im_start|>system\\n' }}{{ tools | tojson }}{{ '<|im_end|>\\n' }}{% endif %}"
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\\n' + (m.content or '') }}{% for c in m.tool_calls or [] %}"
    """{{ '<tool_call>\\n{"name": "' + c.function.name + '", "arguments": ' }}{{ c.function.arguments | tojson }}"""
    "{{ '}\\n</tool_call>' }}{% endfor %}{{ '<|im_end|>\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)


class BoxPolicy:
    """Opens box A or B, by its one weight, and then says what it found. It learns from the delivered rows alone."""

    def __init__(self):
        self.weight = -1.0
        self.steps = []
        self._random = random.Random(0)

    @property
    def chance_of_b(self):
        return 1 / (1 + math.exp(-self.weight))

    def logprob(self, token):
        return math.log(self.chance_of_b if token == ord("B") else 1 - self.chance_of_b) if token in b"AB" else 0.0

    async def generate(self, request):
        box = "B" if self._random.random() < self.chance_of_b else "A"
        found = re.search(r"<\|im_start\|>tool\n(\w+)", text_of(request.prompt_ids))
        call = json.dumps({"name": "open", "arguments": {"box": box}})
        ids = [*(found[1] if found else f"<tool_call>\n{call}\n</tool_call>").encode()]
        return Generation([*ids, END], [*map(self.logprob, ids), 0.0])

    def learn(self, batch):
        gradient = 0.0
        for row, advantage in batch:
            for token, mask, logprob in zip(row.response_ids, row.response_mask, row.response_logprobs, strict=True):
                if mask and token in (ord("A"), ord("B")):
                    assert logprob == self.logprob(token)
                    gradient += advantage * ((token == ord("B")) - self.chance_of_b)
        self.weight += gradient
        self.steps.append(batch)


def command(*args):
    return subprocess.run([*find_command(), *map(str, args)], capture_output=True, text=True, check=True).stdout


def test_the_manuals_lines_train_an_agent(serve, model, tmp_path):
    [lines] = re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    assert len(lines.splitlines()) < 20
    (model / "tools.jinja").write_text(TOOL_TEMPLATE)
    policy = BoxPolicy()
    client = serve(policy.generate, agent=None, chat_template=model / "tools.jinja").client()

    def run_tool(call):
        return {"A": "sand", "B": "gold"}[json.loads(call.function.arguments)["box"]]

    own_parts = {"TOOLS": TOOLS, "run_tool": run_tool, "learn": policy.learn, "questions": [("Find it.", "gold")] * 4}
    exec(lines, {"openai": openai, "client": client, "run_name": "run", **own_parts})

    assert policy.chance_of_b > 0.8
    assert [[(row.min_version, row.num_turns) for row, _ in batch] for batch in policy.steps] == [
        [(version, 2)] * 8 for version in range(4)
    ]
    for batch in policy.steps:
        rewards = ["gold" in text_of(row.response_ids) for row, _ in batch]
        assert [advantage for _, advantage in batch] == [reward - sum(rewards) / 8 for reward in rewards]
    assert "Audit passed" in command("audit", "--store", tmp_path / "store")
    episodes = map(json.loads, command("export", "--store", tmp_path / "store").splitlines())
    assert [(each["group_id"], each["task_id"]) for each in episodes] == [
        (f"run-{step}", f"q{step}") for step in range(1, 5) for _ in range(8)
    ]


def test_only_a_block_that_ends_well_has_a_reward(serve):
    client = serve(agent=None).client()
    group = {"group_id": "g", "group_size": 6}

    for error in (OSError("the disk is gone"), KeyboardInterrupt()):
        with pytest.raises(type(error)), client.session(**group) as session:
            ask(session)
            session.reward = 1
            for bad, kind in ((math.nan, ValueError), ("1", TypeError)):
                with pytest.raises(kind, match="a reward must be"):
                    session.reward = bad
            with pytest.raises(AttributeError):
                session.rewards = 1
            raise error
        assert session.reward is None
    with client.session(**group) as session:
        ask(session)
    with pytest.raises(RollcageError, match="inside the block"):
        session.reward = 1
    with client.session(**group) as session:
        session.reward = 1
    assert (session.reward, session.state.outcome) == (None, "setup_failed")
    with client.session(**group, lease_s=2) as session:
        ask(session)
        session.reward = 0
        session.restart()
        assert session.reward is None
        time.sleep(3)
        ask(session)
        session.reward, session.info = 1, {"steps": 1}
    with pytest.raises(TypeError, match="cannot be sent"), client.session(**group) as session:
        session.reward, session.info = 1, {"file": object()}

    [delivered] = client.receive(timeout_s=60)
    assert [(each.outcome, each.attempt, each.advantage) for each in delivered.episodes] == [
        ("runner_lost", 1, None),
        ("cancelled", 1, None),
        ("grader_failed", 1, None),
        ("setup_failed", 1, None),
        ("completed", 2, 0),
        ("runner_lost", 1, None),
    ]
    assert "the disk is gone" in delivered.episodes[0].detail
    assert delivered.episodes[4].reward_info["info"] == {"steps": 1}


def test_sessions_run_at_once_under_asyncio(serve):
    client = serve(agent=None).async_client()

    async def play(reward):
        async with client.session(group_id="g", group_size=4, metadata={"step": 1}) as session:
            await asyncio.to_thread(ask, session)
            if reward is None:
                asyncio.current_task().cancel()
                await asyncio.sleep(60)
            session.reward = reward

    async def main():
        await asyncio.gather(*map(play, (1, 0, 0.5, None)), return_exceptions=True)
        return await client.wait("g", timeout_s=60)

    group = asyncio.run(main())
    assert (group.baseline, group.metadata["step"]) == (0.5, 1)
    assert {each.reward: each.advantage for each in group.episodes} == {1: 0.5, 0: -0.5, 0.5: 0, None: None}
    rows = [row for each in group.episodes for row in each.trajectories]
    assert len(rows) == 3
    for row in rows:
        assert_exact(row.prompt_ids, row.response_ids, row.response_mask, row.response_logprobs)


def test_a_spent_budget_or_a_full_context_that_ends_the_block_is_scored(serve):
    client = serve(agent=None).client()
    group = {"group_id": "g", "group_size": 4, "limits": {"turns": 1}}

    def say(session, text):
        chat = openai.OpenAI(base_url=session.base_url, api_key="any").chat.completions
        chat.create(model="policy", messages=[{"role": "user", "content": text}])

    with pytest.raises(OSError, match="400"), client.session(**group) as session:
        ask(session)
        ask(session)
    assert session.reward == 0
    with pytest.raises(RuntimeError), client.session(**group) as session:
        session.reward = -1
        say(session, "Hello.")
        try:
            say(session, "word " * 100_000)
        except openai.BadRequestError as error:
            raise RuntimeError(f"a framework's own error: {error}")  # noqa: B904
    # The policy had no part in a first prompt that is too long, nor in an error after a refusal was dealt with.
    with pytest.raises(openai.BadRequestError), client.session(**group) as session:
        say(session, "word " * 100_000)
    with pytest.raises(KeyError), client.session(**group) as session:
        ask(session)
        with pytest.raises(OSError, match="400"):
            ask(session)
        raise KeyError("the harness's own")

    [delivered] = client.receive(timeout_s=60)
    assert [(each.outcome, each.reward, len(each.trajectories)) for each in delivered.episodes] == [
        ("budget_exhausted", 0, 1),
        ("agent_failed", -1, 1),
        ("setup_failed", None, 0),
        ("runner_lost", None, 0),
    ]
