import asyncio
import json
import queue
import subprocess
import sys
import threading
import time
from importlib import metadata
from pathlib import Path

import pytest
from support import task

from rollcage import EngineServer, LocalServer, RollcageError, _command


def is_alive(pid):
    try:
        return "State:\tZ" not in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return False


def test_settings_win_over_the_recipe(serve, tmp_path):
    (tmp_path / "tasks.jsonl").write_text(json.dumps(task("listed")))
    (tmp_path / "recipe.yaml").write_text("tasks: tasks.jsonl\nn: 5\nmax_turns: 1\ngateway_only: true\n")
    server = serve(
        recipe=tmp_path / "recipe.yaml", n=2, gateway_only=False, top_k=-1, template_args={"a": 1}, name="--odd name"
    )
    [group] = server.client().rollout(["listed"])
    assert [episode.trajectories[0].num_turns for episode in group.episodes] == [1, 1]
    assert "key" not in Path(f"/proc/{server.pid}/cmdline").read_text()
    server.close()
    assert not is_alive(server.pid)


@pytest.mark.parametrize("logging", [{"log_format": "json"}, {"log_level": "error"}])
def test_no_log_setting_hides_that_it_is_ready(serve, logging, capsys):
    started = queue.SimpleQueue()
    # On a thread, so that a wait without end fails.
    threading.Thread(target=lambda: started.put(serve(**logging)), daemon=True).start()
    server = started.get(timeout=60)
    assert server.client().status().n > 0
    server.close()
    assert f"Serving on {server.url}" in capsys.readouterr().err


def test_a_bad_setting_is_raised_with_the_servers_words(serve):
    with pytest.raises(RollcageError, match="--max-pending: Too small"):
        serve(max_pending=0)


def test_a_missing_command_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("ROLLCAGE_BIN", str(tmp_path / "absent"))
    with pytest.raises(RollcageError, match="could not be started"):
        LocalServer()


def test_a_package_with_no_server_takes_only_its_own_version_from_the_path(monkeypatch, tmp_path):
    monkeypatch.setattr(_command, "PACKAGE", tmp_path / "lib/site-packages/rollcage")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(RollcageError, match="has no server"):
        LocalServer()
    other = tmp_path / "rollcage"
    other.write_text("#!/bin/sh\necho 0.0.1")
    other.chmod(0o755)
    with pytest.raises(RollcageError, match="is version 0.0.1"):
        LocalServer()
    other.write_text(f"#!/bin/sh\necho {metadata.version('rollcage')}")
    assert _command.find_command() == [str(other)]


def test_the_module_is_the_command_line():
    ran = subprocess.run([sys.executable, "-m", "rollcage", "run"], capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (2, "rollcage: --tasks is needed\n")


def test_it_refuses_to_block_its_engines_loop(policy):
    async def start():
        async with EngineServer(policy.generate, context_length=99) as engine:
            LocalServer(engine=engine)

    with pytest.raises(RollcageError, match="to_thread"):
        asyncio.run(start())


def test_it_ends_with_a_killed_trainer(model, tmp_path):
    script = """if True:
        import os, signal, sys, rollcage
        with rollcage.EngineServer(print, context_length=99) as engine:
            print(rollcage.LocalServer(model=sys.argv[1], engine=engine, store=sys.argv[2]).pid, flush=True)
            os.kill(os.getpid(), signal.SIGKILL)"""
    pid = int(subprocess.run([sys.executable, "-c", script, model, tmp_path / "store"], capture_output=True).stdout)
    deadline = time.monotonic() + 60
    while is_alive(pid):
        assert time.monotonic() < deadline
        time.sleep(0.05)
