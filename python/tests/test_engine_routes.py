"""Routed experts and replicas from a trainer's `generate`, through a live gateway."""

import json
from contextlib import ExitStack

import numpy as np
import pytest
from support import CONTEXT, END, task

from rollcage import EngineServer, Generation


def routes_of(ids, experts):
    """Three layers of two experts, which name each position and its id."""
    return np.array([[[at % experts, token % experts], [1, 0], [experts - 1, 2]] for at, token in enumerate(ids)])


@pytest.fixture
def play(serve, model):
    def episode_of(generate, experts=64):
        config = {"num_hidden_layers": 3, "num_experts_per_tok": 2, "num_experts": experts}
        (model / "config.json").write_text(json.dumps(config))
        engine = stack.enter_context(EngineServer(generate, context_length=CONTEXT, gives_routes=True))
        [group] = serve(engine=engine, routed_experts=True).client().rollout([task()])
        return group.episodes[0]

    with ExitStack() as stack:
        yield episode_of


@pytest.mark.parametrize(("experts", "dtype", "gives_all"), [(64, "uint8", False), (512, "uint16", True)])
def test_a_row_has_each_positions_routes_once_across_aborts(play, policy, experts, dtype, gives_all):
    asked = []

    def generate(request):
        asked.append((request.routes_from, len(request.prompt_ids)))
        if len(asked) == 1:
            return Generation([], [], aborted=True)
        ids, logprobs = policy.sample(request.prompt_ids, 5 if len(asked) == 2 else request.max_tokens)
        routes = routes_of(request.prompt_ids + ids[:-1], experts)[0 if gives_all else request.routes_from :]
        return Generation(ids, logprobs, aborted=len(asked) == 2, routed_experts=routes, replica=f"gpu{len(asked)}")

    [row] = play(generate, experts).trajectories
    assert row.routed_experts.dtype == dtype
    assert np.array_equal(row.routed_experts, routes_of((row.prompt_ids + row.response_ids)[:-1], experts))
    prompt = len(row.prompt_ids)
    assert [start for start, _ in asked] == [0, 0, prompt + 4, prompt + row.response_mask.index(0) - 1]
    assert [(span.replica, span.start) for span in row.replica_spans][:2] == [("gpu2", 0), ("gpu3", 5)]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda _: None, "asked for routed_experts and gave none"),
        (lambda routes: routes[1:], "were due"),
        (lambda routes: np.concatenate([routes, routes[-1:]]), "were due"),
        (lambda routes: routes.reshape(len(routes), -1), "were due"),
        (lambda routes: routes / 2, "routed_experts of float64"),
        (lambda routes: routes - 1, "expert -1"),
        (lambda routes: routes + 2**16, "expert 65599"),
        (lambda routes: routes + 256, "which the model lacks"),
    ],
)
def test_faulty_routes_give_no_reward_and_no_rows(play, spoil, cause):
    episode = play(lambda request: Generation([END], [-1], routed_experts=spoil(routes_of(request.prompt_ids, 64))))
    assert (episode.outcome, episode.reward, episode.trajectories) == ("engine_failed", None, [])
    assert cause in episode.detail


def test_routes_that_nobody_asked_for_are_left_out(serve, policy):
    def generate(request):
        assert request.routes_from is None
        return Generation(*policy.sample(request.prompt_ids, request.max_tokens), routed_experts="not read")

    [group] = serve(generate).client().rollout([task()])
    assert group.episodes[0].trajectories[0].routed_experts is None
