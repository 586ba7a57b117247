"""The entry point under NeMo-RL. It starts Rollcage itself, since the policy's addresses are known only at run time."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, Literal

from fastapi import HTTPException
from nemo_rl_engine import chat_generate
from pydantic import PrivateAttr
from rollcage import AsyncClient, EngineServer, LocalServer
from rollcage.nemo_gym import RollcageAgent, RollcageAgentConfig, RollcageRunRequest, RollcageRunResponse

# Episodes that may each begin unlike all the earlier ones of their task, before any two have begun alike.
MAX_LONE_EPISODES = 16


class NemoRlAgentConfig(RollcageAgentConfig):
    row: Literal["main"] = "main"
    """NeMo-RL groups episodes by their first prompt, and a side chain's is not the task's."""
    policy_urls: list[str]
    policy_model: str
    context_length: int
    settings: dict[str, Any]
    """Any of `rollcage serve`'s."""


class NemoRlAgent(RollcageAgent):
    config: NemoRlAgentConfig
    # The hashes of each task's first prompts, until two have been equal.
    _openings: dict[str, set[int]] | None = PrivateAttr(default_factory=dict)

    async def run(self, body: RollcageRunRequest) -> RollcageRunResponse:
        reply = await super().run(body)
        prompts = (item.prompt_token_ids for item in reply.response.output if hasattr(item, "prompt_token_ids"))
        if opening := next(prompts, None):
            self._require_groups(str(body.rollcage_task), hash(tuple(opening)))
        return reply

    def _require_groups(self, task: str, opening: int) -> None:
        if self._openings is None:
            return
        seen = self._openings.setdefault(task, set())
        if opening in seen:
            self._openings = None
            return
        seen.add(opening)
        if sum(len(each) - 1 for each in self._openings.values()) >= MAX_LONE_EPISODES:
            raise HTTPException(
                422,
                "no two episodes of a task have had the same first prompt. NeMo-RL groups them by it, so every "
                "advantage would be 0: keep the time and random names out of the agent's prompt",
            )

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[AsyncClient]:
        config = self.config
        generate = chat_generate(config.policy_urls, config.policy_model, config.settings.get("template_args", {}))
        async with EngineServer(generate, context_length=config.context_length, gives_routes=True) as engine:
            settings = {"model": config.policy_model, **config.settings, "engine": engine}
            # On a thread, because the server asks this loop's engine for its model as it starts.
            with await asyncio.to_thread(LocalServer, **settings) as server:
                client = server.async_client()
                # Nobody waits any more for what a killed run left in the store.
                await client.start_afresh()
                yield client


if __name__ == "__main__":
    NemoRlAgent.run_webserver()
