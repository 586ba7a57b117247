"""A NeMo Gym agent server whose `/run` is one Rollcage episode."""

import asyncio
import base64
import time
from collections import deque
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from itertools import groupby
from typing import Any, ClassVar, Literal

import numpy as np
from fastapi import Body, FastAPI, HTTPException
from nemo_gym.base_resources_server import BaseRunRequest, BaseVerifyResponse
from nemo_gym.base_responses_api_agent import BaseResponsesAPIAgentConfig, SimpleResponsesAPIAgent
from nemo_gym.config_types import AggregateMetrics, AggregateMetricsRequest
from nemo_gym.openai_utils import (
    NeMoGymResponse,
    NeMoGymResponseCreateParamsNonStreaming,
    NeMoGymResponseReasoningItem,
    NeMoGymSummary,
)
from nemo_gym.responses_converter import ResponsesConverter
from pydantic import ConfigDict, PrivateAttr

from ._health import MOST_GROUPS, PREFIX, group_id_of
from ._text_only import check_rows, check_server
from .client import AsyncClient
from .errors import ApiError, RollcageError, Unreachable
from .types import Episode, Group, Row, Sampling, delivered_share

# Sampling, and labels that change nothing. The rest of a request is the agent's to write.
ALLOWED_PARAMS = {"temperature", "top_p", "max_output_tokens", "metadata", "model"}
# NeMo-RL's form of routed experts is this, the type, the shape and base64, with colons between.
ROUTES_FORMAT = "nrlre1"


class RollcageAgentConfig(BaseResponsesAPIAgentConfig):
    url: str = "http://127.0.0.1:8400"
    """Its key comes from ROLLCAGE_ADMIN_KEY, because Gym's head server shows the configuration to anyone."""
    row: Literal["main", "most_sampled"] = "main"
    """Gym takes one chain of calls. This picks it when an episode has several."""
    retry_s: float = 120.0


class RollcageRunRequest(BaseRunRequest):
    rollcage_task: str | int | dict[str, Any]
    """The id of a task in the server's file, or a whole task."""


class RollcageRunResponse(BaseVerifyResponse):
    """Its further fields are the episode's health figures, since NeMo-RL logs the mean of each number here."""

    model_config = ConfigDict(extra="allow")

    rollcage_episode_id: str
    outcome: str
    sampled_tokens: int
    delivered_tokens: int
    delivered_share: float


class RollcageAgent(SimpleResponsesAPIAgent):
    ray_enabled: ClassVar[bool] = False

    config: RollcageAgentConfig
    _client: AsyncClient = PrivateAttr()
    _model: str = PrivateAttr()
    _rollouts: set[asyncio.Task[list[Group]]] = PrivateAttr(default_factory=set)
    _unscored: deque[str] = PrivateAttr(default_factory=lambda: deque(maxlen=MOST_GROUPS // 2))

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[AsyncClient]:
        """Lasts as long as the app. Override it to start a server of your own."""
        yield AsyncClient(self.config.url, retry_s=self.config.retry_s)

    def setup_webserver(self) -> FastAPI:
        app = super().setup_webserver()
        app.router.lifespan_context = self._lifespan
        return app

    async def responses(self, body: NeMoGymResponseCreateParamsNonStreaming) -> NeMoGymResponse:
        raise HTTPException(501, "a Rollcage episode needs a task: post a row with rollcage_task to /run")

    async def run(self, body: RollcageRunRequest) -> RollcageRunResponse:
        params = body.responses_create_params
        task = str(body.rollcage_task) if isinstance(body.rollcage_task, int) else body.rollcage_task
        group = await self._rollout(task, _sampling(params))
        if group.error:
            raise HTTPException(500, f"the group {group.id} cannot be trained: {group.error}")
        (episode,) = group.episodes
        if episode.reward is None:
            self._unscored.append(group.id)
            # A masked reply would still need a number, and NeMo-RL counts that number in its siblings' baseline.
            raise HTTPException(
                500, f"the episode {episode.episode_id} has no reward: {episode.outcome}: {episode.detail}"
            )
        try:
            check_rows("NeMo Gym", episode.trajectories, takes_routes=True)
        except RollcageError as error:
            raise HTTPException(500, str(error)) from error
        opening, output = await asyncio.to_thread(_items, episode)
        health = await self._client.health(group, prefix=PREFIX)
        return RollcageRunResponse(
            responses_create_params=params.model_copy(update={"input": opening}),
            response=NeMoGymResponse(
                id=f"resp_{group.id}",
                created_at=int(time.time()),
                model=self._model,
                object="response",
                output=output,
                parallel_tool_calls=params.parallel_tool_calls,
                tool_choice=params.tool_choice,
                tools=[],
            ),
            reward=episode.reward,
            rollcage_episode_id=episode.episode_id,
            outcome=episode.outcome,
            sampled_tokens=episode.sampled_tokens,
            delivered_tokens=episode.delivered_tokens,
            delivered_share=delivered_share([group]),
            **{name: value for name, value in health.items() if name.endswith(("_share", "_per_episode"))},
        )

    async def aggregate_metrics(self, body: AggregateMetricsRequest = Body()) -> AggregateMetrics:  # noqa: B008
        """Gym exports these after a collection. It sends only the episodes with a reward, so the others are added."""
        metrics = await super().aggregate_metrics(body)
        ids = [
            group_id_of(each["rollcage_episode_id"]) for each in body.verify_responses if "rollcage_episode_id" in each
        ]
        unscored = list(self._unscored)
        self._unscored.clear()
        metrics.agent_metrics.update(await self._client.health(ids + unscored, prefix=PREFIX))
        return metrics

    @asynccontextmanager
    async def _lifespan(self, _: FastAPI) -> AsyncIterator[None]:
        async with self.connect() as client:
            status = await client.status()
            check_server("NeMo Gym", status, takes_routes=True)
            self._client, self._model = client, status.model
            yield
            await asyncio.gather(*self._rollouts, return_exceptions=True)

    async def _rollout(self, task: str | dict[str, Any], sampling: Sampling) -> Group:
        rollout = asyncio.create_task(
            self._client.rollout([task], n=1, sampling=sampling, rows=self.config.row, with_conversations=True)
        )
        self._rollouts.add(rollout)
        rollout.add_done_callback(self._rollouts.discard)
        try:
            # When its caller leaves, Gym cancels a handler at every await, which would cut the clean-up short too.
            (group,) = await asyncio.shield(rollout)
        except asyncio.CancelledError:
            rollout.cancel()
            raise
        except Unreachable as error:
            raise HTTPException(503, str(error)) from error
        except ApiError as error:
            raise HTTPException(error.status, str(error)) from error
        return group


def _sampling(params: NeMoGymResponseCreateParamsNonStreaming) -> Sampling:
    given = params.model_dump(exclude_defaults=True, exclude=ALLOWED_PARAMS)
    if refused := [key for key, value in given.items() if key != "input" or value]:
        raise HTTPException(
            422,
            f"responses_create_params sets {', '.join(refused)}, which would have no effect: "
            "the prompt comes from rollcage_task, and the agent writes its own requests",
        )
    sampling: Sampling = {}
    if params.temperature is not None:
        sampling["temperature"] = params.temperature
    if params.top_p is not None:
        sampling["top_p"] = params.top_p
    if params.max_output_tokens is not None:
        sampling["max_tokens"] = params.max_output_tokens
    return sampling


def read_routes(text: str) -> Any:
    """From NeMo-RL's form, without the entry that it makes up for the last token."""
    name, dtype, shape, data = text.split(":", 3)
    if name != ROUTES_FORMAT:
        raise RollcageError(f"routed_experts are in the form {name!r:.20}, and not {ROUTES_FORMAT}")
    return np.frombuffer(base64.b64decode(data), dtype).reshape([int(size) for size in shape.split("x")])[:-1]


def _routes_field(row: Row, length: int) -> dict[str, str]:
    """NeMo-RL wants an entry for each token of each call. No pass read the row's last, so it repeats the one before."""
    if row.routed_experts is None:
        return {}
    routes = row.routed_experts.take(range(length), axis=0, mode="clip")
    routes = routes.astype(np.int8 if routes.max() < 128 else np.int16)
    shape, data = "x".join(map(str, routes.shape)), base64.b64encode(routes.tobytes()).decode()
    return {"routed_experts": f"{ROUTES_FORMAT}:{routes.dtype.name}:{shape}:{data}"}


def _model_calls(row: Row) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each call's start, and Gym's token fields. A prompt is all of the row before it, so they are contiguous."""
    start = 0
    for sampled, run in groupby(row.response_mask):
        end = start + len(list(run))
        if sampled:
            yield (
                start,
                {
                    "prompt_token_ids": row.prompt_ids + row.response_ids[:start],
                    "generation_token_ids": row.response_ids[start:end],
                    "generation_log_probs": row.response_logprobs[start:end],
                    **_routes_field(row, len(row.prompt_ids) + end),
                },
            )
        start = end


def _items(episode: Episode) -> tuple[list[Any], list[Any]]:
    """The Responses items before the policy's first reply, and those from it on."""
    if not episode.trajectories:
        return [], []
    (row,), (conversation,) = episode.trajectories, episode.conversations or []
    message_at = {reply.start: reply.message for reply in conversation.replies}
    fields = {message_at[start]: call for start, call in _model_calls(row)}
    converter = ResponsesConverter(return_token_id_information=True, uses_reasoning_parser=False)
    opening: list[Any] = []
    output: list[Any] = []
    for at, message in enumerate(conversation.messages):
        items = output if output or at in message_at.values() else opening
        if reasoning := message.get("reasoning_content"):
            summary = [NeMoGymSummary(type="summary_text", text=reasoning)]
            items.append(NeMoGymResponseReasoningItem(id=f"rs_{row.group_id}_{at}", summary=summary))
        items += converter.chat_completions_messages_to_responses_items([{**message, **fields.get(at, {})}])
    return opening, output
