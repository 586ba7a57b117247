"""The health figures, from a live server."""

import json
import subprocess
from pathlib import Path

import pytest
from support import task

from rollcage import Client, TooFewGroups

BIN = Path(__file__).parents[2] / "dist/src/cli/main.js"


def test_they_are_the_reports_and_follow_what_the_client_has_received(serve, tmp_path, caplog):
    (tmp_path / "tasks.jsonl").write_text(json.dumps(task("done", id="solved")) + "\n" + json.dumps(task("coin")))
    server = serve(tasks=tmp_path / "tasks.jsonl")
    client = server.client()
    groups = client.rollout([task("a"), task("coin"), task("b", setup="exit 1")], n=2)
    client.rollout([task("a")], purpose="eval")

    figures = client.health()
    assert figures == client.health(groups)
    assert {type(value) for value in figures.values()} == {float}
    names = ("episodes", "mean_reward", "pass_at_2", "failure_share", "outcomes/setup_failed", "outcomes/agent_timeout")
    assert [figures[name] for name in names] == [6, 0.75, 1, 1 / 3, 2, 0]
    printed = subprocess.check_output(["node", BIN, "report", "--json", "--store", tmp_path / "store"])
    report = json.loads(printed)["figures"]
    assert {"low": figures["mean_reward_low"], "high": figures["mean_reward_high"]} == report["reward_interval"]
    assert figures["prompt_tokens_per_episode"] == report["prompt_tokens_per_episode"] > 0
    assert client.health() == {}
    assert client.health(purpose="eval", prefix="held-out/")["held-out/episodes"] == 1

    # A draw's figures have the groups that it dropped.
    with pytest.raises(TooFewGroups) as short:
        client.draw(2, task_ids=["solved", "coin"], max_groups=2, n=2)
    assert client.health(short.value.groups)["no_signal_share"] == 0.5

    assert client.health("no-such-group") == {}
    assert "none of these groups" in caplog.text
    server.close()
    assert Client(server.url, server.admin_key).health(groups, timeout_s=0.1) == {}
    assert "gave no answer" in caplog.text
