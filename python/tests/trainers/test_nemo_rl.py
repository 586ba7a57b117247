"""The NeMo-RL recipe on the version of Gym that NeMo-RL brings."""

import re
import subprocess
import sys
from contextlib import ExitStack
from importlib import metadata

import pytest
from gym_servers import CHECKOUT, RECIPE, agent_server, load_config
from nemo_gym.cli.setup_command import setup_env_command
from nemo_rl_double import PolicyServer, message_log, replayed_routes
from planned import routed_versions
from support import CONTEXT, TEMPLATE, assert_exact, node_agent, task, text_of


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    # Gym writes its caches and results where it runs.
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ROLLCAGE_CHECKOUT", str(CHECKOUT))


@pytest.fixture
def vllm():
    with PolicyServer() as server:
        yield server


@pytest.fixture
def configure(tmp_path, model, vllm):
    def configure(row="main", **settings):
        settings = {"store": str(tmp_path / "store"), "retries": 0, **settings}
        policy = {"policy_base_url": [vllm.url], "policy_model_name": str(model), "policy_api_key": "none"}
        return load_config(["nemo-rl.yaml"], {"context_length": CONTEXT, "row": row, "settings": settings}, **policy)

    return configure


@pytest.fixture
def start(configure):
    """Gives a function that runs one episode."""
    with ExitStack() as stack:

        def start(**settings):
            agent = stack.enter_context(agent_server(configure(**settings)))
            row = {"rollcage_task": task(), "responses_create_params": {"input": [], "temperature": 1, "top_p": 1}}
            return lambda: agent.post("/run", json=row)

        yield start


def test_what_gym_installs_for_the_agent_can_be_resolved(configure):
    command = setup_env_command(RECIPE / "responses_api_agents/rollcage_agent", configure(), "agent")
    listing = re.search(r"\(echo .*? requirements\.txt\)", command)[0]
    wanted = subprocess.check_output(listing, shell=True, cwd=RECIPE / "responses_api_agents/rollcage_agent")
    assert f"nemo-gym=={metadata.version('nemo-gym')}".encode() in wanted
    # Against what is installed here, so that no index is asked.
    uv = [CHECKOUT / ".venv/uv/bin/uv", "pip", "install", "--dry-run", "--offline", "--python", sys.executable]
    resolved = subprocess.run([*uv, "-r", "-"], input=wanted, capture_output=True)
    assert resolved.returncode == 0, resolved.stderr.decode()


def test_a_row_becomes_one_exact_episode(start):
    result = start()().raise_for_status().json()
    assert result["reward"] == 1
    assert_exact(*message_log(result))


def test_routes_reach_nemo_rl_in_their_places(start, vllm):
    vllm.gives_routes = True
    result = start(routed_experts=True)().raise_for_status().json()
    prompt, response, mask, _ = message_log(result)
    routes = replayed_routes(result)
    assert len(routes) == len(prompt + response)
    assert routed_versions(prompt + response, mask, routes) == [0] * sum(mask)


@pytest.mark.parametrize("replays", [True, False])
def test_both_sides_must_agree_on_routes(start, vllm, replays):
    vllm.gives_routes = replays
    reply = start(routed_experts=not replays)()
    assert reply.status_code == 500
    assert "policy.router_replay.enabled and settings.routed_experts" in reply.text


def test_the_templates_arguments_reach_nemo_rls_server(start, vllm, tmp_path):
    (tmp_path / "t.jinja").write_text(TEMPLATE + "{% if add_generation_prompt %}{{ opening }}{% endif %}")
    vllm.policy.reply = lambda prompt: "Well: done."
    run = start(chat_template=str(tmp_path / "t.jinja"), template_args={"opening": "Well:"})
    prompt, response, *_ = message_log(run().raise_for_status().json())
    assert text_of(prompt).endswith("assistant\nWell:")
    assert text_of(response) == " done.<|im_end|>"


@pytest.mark.parametrize("suffix", ["Math.random()", "''"])
def test_an_agent_whose_first_prompt_never_repeats_is_refused(start, suffix):
    run = start(agent=None, agent_command=node_agent(f"await say(main, task + {suffix});\n"))
    *earlier, last = [run() for _ in range(17)]
    assert {reply.status_code for reply in earlier} == {200}
    assert (last.status_code == 422 and "every advantage would be 0" in last.text) == (suffix != "''"), last.text


def test_a_side_chain_is_refused(start, capfd):
    with pytest.raises(AssertionError, match="rollcage_agent ended"):
        start(row="most_sampled")
    assert "Input should be 'main'" in capfd.readouterr().err
