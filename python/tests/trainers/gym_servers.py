"""Runs the recipe's servers as Gym's launcher would, without the Ray cluster and the environments that it makes."""

import os
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
from nemo_gym.global_config import GlobalConfigDictParser, GlobalConfigDictParserConfig
from omegaconf import OmegaConf

CHECKOUT = Path(__file__).parents[3]
RECIPE = CHECKOUT / "configs/nemo-gym"
# Gym's relay would start Ray, which it does not use.
RELAY = (
    "from environment_servers.legacy_agent.app import LegacyAgentEnvironmentServer as Relay;"
    "Relay.ray_enabled = False; Relay.run_webserver()"
)
# So would every server of Gym 0.5.
AGENT = (
    "import os, runpy, sys, nemo_gym.server_utils as gym; gym.initialize_ray = lambda: None;"
    "sys.argv.pop(0); sys.path.insert(0, os.path.dirname(sys.argv[0]));"
    "runpy.run_path(sys.argv[0], run_name='__main__')"
)
# For the trackers and the hub client that Gym imports.
OFFLINE = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "1", "WANDB_MODE": "disabled", "HF_HUB_OFFLINE": "1"}


def load_config(files, agent, **values):
    """The recipe's files through Gym's parser, which checks them and gives each server a port."""
    overrides = {"rollcage_agent": {"responses_api_agents": {"rollcage_agent": agent}}}
    initial = OmegaConf.create({"config_paths": [str(RECIPE / name) for name in files], **overrides, **values})
    options = {"skip_load_from_cli": True, "skip_load_from_dotenv": True}
    return GlobalConfigDictParser().parse(GlobalConfigDictParserConfig(initial_global_config_dict=initial, **options))


def environment(config, **values):
    return {**os.environ, **OFFLINE, "NEMO_GYM_CONFIG_DICT": OmegaConf.to_yaml(OmegaConf.merge(config, values))}


def agent_server(config):
    settings = config.rollcage_agent.responses_api_agents.rollcage_agent
    script = RECIPE / "responses_api_agents/rollcage_agent" / settings.entrypoint
    return _running(config, "rollcage_agent", settings, ["-c", AGENT, script])


def relay_server(config):
    settings = config.rollcage_environment.environment_servers.legacy_agent
    return _running(config, "rollcage_environment", settings, ["-c", RELAY])


@contextmanager
def _running(config, name, settings, arguments):
    with ExitStack() as stack:
        env = {**environment(config), "NEMO_GYM_CONFIG_PATH": name}
        process = stack.enter_context(subprocess.Popen([sys.executable, *arguments], env=env))
        stack.callback(process.terminate)
        client = stack.enter_context(httpx.Client(base_url=f"http://{settings.host}:{settings.port}", timeout=120))

        def ready():
            assert process.poll() is None, f"{name} ended"
            with suppress(httpx.TransportError):
                # Gym 0.5 has no /health.
                return client.get("/openapi.json")

        wait_until(ready)
        yield client


def wait_until(condition, timeout_s=120):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.1)
