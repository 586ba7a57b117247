"""Losing a shard, with real `serve --gateway-only` processes."""

import asyncio
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest
from support import CONTEXT, ask, assert_exact, task

from rollcage import Client, EngineServer, LocalServer, Unreachable
from rollcage._http import Server


class Cluster:
    """Two shards, each on an engine of its own, and a service. The second's engine can be held."""

    def __init__(self, stack, folder, model, policy):
        self.asked, self.open = threading.Event(), threading.Event()
        self.open.set()

        async def held(request):
            self.asked.set()
            while not self.open.is_set():
                await asyncio.sleep(0.01)
            return await policy.generate(request)

        engines = [stack.enter_context(EngineServer(each, context_length=CONTEXT)) for each in (policy.generate, held)]
        self.start = lambda at, **more: stack.enter_context(
            LocalServer(model=model, engine=engines[at], store=folder / f"shard-{at}", gateway_only=True, **more)
        )
        self.shards = [self.start(0), self.start(1)]
        urls = [shard.url for shard in self.shards]
        service = LocalServer(gateway=urls, store=folder / "service", retries=1, gateway_timeout=5)
        self.client = stack.enter_context(service).client()


@pytest.fixture
def cluster(tmp_path, model, policy, monkeypatch):
    monkeypatch.setenv("ROLLCAGE_ADMIN_KEY", "shared-key")
    with ExitStack() as stack:
        yield Cluster(stack, tmp_path, model, policy)


def versions_of(group):
    rows = [row for episode in group.episodes for row in episode.trajectories]
    for row in rows:
        assert_exact(row.prompt_ids, row.response_ids, row.response_mask, row.response_logprobs)
    return [(row.min_version, row.max_version) for row in rows]


def test_training_goes_on_past_a_killed_shard_which_returns_with_the_next_update(cluster):
    client, lost = cluster.client, cluster.shards[1]
    client.resume(0)
    cluster.open.clear()
    with ThreadPoolExecutor() as pool:
        pending = pool.submit(client.rollout, [task()], n=2)
        assert cluster.asked.wait(60)
        os.kill(lost.pid, signal.SIGKILL)
        [group] = pending.result(120)
    assert sorted((episode.attempt, episode.reward) for episode in group.episodes) == [(1, 1), (2, 1)]

    with client.updating(1):
        pass
    cluster.open.set()
    cluster.asked.clear()
    cluster.start(1, port=urlsplit(lost.url).port)
    assert [each.version for each in client.weights()] == [1, 0]
    assert versions_of(client.rollout([task()], n=2)[0]) == [(1, 1)] * 2
    assert not cluster.asked.is_set()

    with client.updating(2):
        pass
    [group] = client.rollout([task()], n=2)
    assert (versions_of(group), [episode.staleness for episode in group.episodes]) == ([(2, 2)] * 2, [0, 0])
    assert cluster.asked.is_set()


def test_a_shard_that_hung_through_the_pause_is_not_told_the_version(cluster):
    client, hung = cluster.client, cluster.shards[1]
    client.resume(0)
    os.kill(hung.pid, signal.SIGSTOP)
    try:
        assert len(client.pause()) == 1
    finally:
        os.kill(hung.pid, signal.SIGCONT)
    client.resume(1)
    assert [each.version for each in client.weights()] == [1, 0]


def test_a_shard_that_missed_the_pause_is_not_trusted_when_it_alone_is_left(cluster):
    client, (updated, lost) = cluster.client, cluster.shards
    client.resume(0)
    client.rollout([task()])
    lost.close()
    with client.updating(1):
        pass
    os.kill(updated.pid, signal.SIGKILL)
    cluster.start(1, port=urlsplit(lost.url).port)
    [episode] = client.rollout([task()])[0].episodes
    assert (episode.outcome, episode.trajectories) == ("gateway_failed", [])


def test_outside_sessions_are_spread_over_shards_and_one_that_missed_an_update_has_no_reward(cluster):
    client, (updated, late) = cluster.client, cluster.shards
    client.resume(0)
    with ExitStack() as stack:
        sessions = [stack.enter_context(client.session(group_id="g", group_size=2)) for _ in range(2)]
        for session in sessions:
            ask(session)
            session.reward = 1
        Client(updated.url, gateways=[updated.url]).resume(1)
    assert {each.state.gateway: each.reward for each in sessions} == {updated.url: 1, late.url: None}
    [group] = client.receive(timeout_s=60)
    assert versions_of(group) == [(0, 0)]
    assert {each.outcome: each.staleness for each in group.episodes} == {"completed": 1, "gateway_failed": None}


def test_a_watch_ends_when_it_is_cancelled_just_as_its_shard_answers(monkeypatch):
    async def race():
        shard = Server("http://127.0.0.1", "key", 1)
        watching = asyncio.ensure_future(shard.watch(60))
        once = [watching.cancel]

        async def answer(route):
            while once:
                once.pop()()

        monkeypatch.setattr(shard, "call", answer)
        await asyncio.wait([watching], timeout=5)
        return watching.cancelled()

    assert asyncio.run(race())


def test_with_no_service_to_guard_episodes_a_lost_shard_is_an_error(cluster):
    one, two = cluster.shards
    two.close()
    with pytest.raises(Unreachable, match=two.url):
        Client(one.url, gateways=[one.url, two.url], retry_s=0.5).resume(1)
    assert one.client().weights()[0].version == 1
