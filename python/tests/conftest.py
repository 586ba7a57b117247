from contextlib import ExitStack

import pytest
from support import CONTEXT, Policy, write_model

from rollcage import EngineServer, LocalServer


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in ("ROLLCAGE_ADMIN_KEY", "ROLLCAGE_BIN"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path / "model")


@pytest.fixture
def policy():
    return Policy()


@pytest.fixture
def serve(tmp_path, model, policy):
    """Starts a live Rollcage with real sandboxes, the built-in agent and the scripted policy. Its store is `store`."""
    with ExitStack() as stack:

        def start(generate=policy.generate, **settings):
            engine = stack.enter_context(EngineServer(generate, context_length=CONTEXT))
            agent = {} if "agent_command" in settings else {"agent": "builtin"}
            defaults = {"model": model, "engine": engine, "store": tmp_path / "store", "retries": 0, **agent}
            return stack.enter_context(LocalServer(**{**defaults, **settings}))

        yield start
