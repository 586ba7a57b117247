"""The entry point under NeMo-RL. It starts Rollcage itself, since the policy's addresses are known only at run time."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from nemo_rl_engine import chat_generate
from rollcage import AsyncClient, EngineServer, LocalServer
from rollcage.nemo_gym import RollcageAgent, RollcageAgentConfig


class NemoRlAgentConfig(RollcageAgentConfig):
    policy_urls: list[str]
    policy_model: str
    context_length: int
    settings: dict[str, Any]
    """Any of `rollcage serve`'s."""


class NemoRlAgent(RollcageAgent):
    config: NemoRlAgentConfig

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[AsyncClient]:
        config = self.config
        generate = chat_generate(config.policy_urls, config.policy_model)
        async with EngineServer(generate, context_length=config.context_length) as engine:
            settings = {"model": config.policy_model, **config.settings, "engine": engine}
            # On a thread, because the server asks this loop's engine for its model as it starts.
            with await asyncio.to_thread(LocalServer, **settings) as server:
                client = server.async_client()
                # Nobody waits any more for what a killed run left in the store.
                await client.start_afresh()
                yield client


if __name__ == "__main__":
    NemoRlAgent.run_webserver()
