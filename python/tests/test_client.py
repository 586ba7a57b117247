"""The client against a live server, with real sandboxes."""

import asyncio
import os
import pickle
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import CONTEXT, TWO_ROW_AGENT, assert_exact, task

from rollcage import (
    ApiError,
    AsyncClient,
    Client,
    EngineServer,
    Fork,
    GroupClosed,
    LocalServer,
    RollcageError,
    Timeout,
    Unreachable,
    delivered_share,
)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def rows_of(groups):
    return [row for group in groups for episode in group.episodes for row in episode.trajectories]


def test_a_batch_larger_than_the_queue_comes_back_in_order_and_exact(serve):
    client = serve(max_pending=2).client()
    client.resume(3)
    groups = client.rollout([task("a"), task("coin"), task("b", setup="exit 1"), task("c")], n=2, metadata={"step": 3})

    assert [(group.task_id, group.baseline) for group in groups] == [("a", 1), ("coin", 0.5), ("b", None), ("c", 1)]
    assert sorted(episode.advantage for episode in groups[1].episodes) == [-0.5, 0.5]
    assert [(each.outcome, each.advantage, each.trajectories) for each in groups[2].episodes] == [
        ("setup_failed", None, [])
    ] * 2
    assert len(rows_of(groups)) == 6
    for row in rows_of(groups):
        assert_exact(row.prompt_ids, row.response_ids, row.response_mask, row.response_logprobs)
        assert [span.version for span in row.version_spans] == [3, 3]
    assert (groups[0].metadata, delivered_share(groups)) == ({"step": 3}, 1)
    assert client.status().groups["acknowledged"] == 4


def test_a_fork_of_an_evaluation_is_never_for_training(serve):
    client = serve().client()
    (source,) = client.rollout([task("a")], purpose="eval")[0].episodes
    with pytest.raises(ApiError, match="it is for evaluation"):
        client.rollout([Fork(source.episode_id, 1)])
    assert client.rollout([Fork(source.episode_id, 1)], purpose="eval")[0].baseline == 1


def test_a_fork_stands_in_for_a_task(serve):
    client = serve().client()
    (source,) = client.rollout([task("a")])[0].episodes
    (group,) = client.rollout([Fork(source.episode_id, source.replies - 1)], n=2)

    assert (group.task_id, group.forked_from.episode_id, group.forked_from.replies) == ("a", source.episode_id, 1)
    (whole,) = source.trajectories
    assert [row.response_ids for row in rows_of([group])] == [whole.response_ids] * 2
    assert [row.version_spans for row in rows_of([group])] == [whole.version_spans[1:]] * 2


def test_one_row_an_episode_reports_its_share(serve):
    client = serve(agent_command=TWO_ROW_AGENT).client()
    every, main, longest = (client.rollout([task()], rows=rule) for rule in ("all", "main", "most_sampled"))
    branch_tokens, main_tokens = (sum(row.response_mask) for row in rows_of(every))

    assert [[row.kind for row in rows_of(groups)] for groups in (main, longest)] == [["main"], ["branch"]]
    assert delivered_share(main) == main_tokens / (main_tokens + branch_tokens)
    assert delivered_share(longest) == branch_tokens / (main_tokens + branch_tokens)


def test_a_new_client_gets_what_was_not_acknowledged(serve):
    server = serve()

    async def first_trainer():
        client = server.async_client()
        for name in "abc":
            await client.submit(task(name), id=name)
        await client.submit(task("held_out"), purpose="eval")
        got = await asyncio.gather(*(client.receive(1) for _ in range(3)))
        assert sorted(group.id for [group] in got) == ["a", "b", "c"]
        assert [group.task_id for group in await client.receive(purpose="eval")] == ["held_out"]
        assert await client.receive(timeout_s=0) == []
        await client.acknowledge("b")

    asyncio.run(first_trainer())
    second = server.client()
    assert sorted(group.id for group in second.receive()) == ["a", "c"]
    with pytest.raises(GroupClosed, match="b is acknowledged"):
        second.wait(second.submit(task("b"), id="b"))


def test_a_closed_id_answers_at_once_with_its_state(serve):
    client = serve(max_pending=1).client()
    client.acknowledge(client.rollout([task("a")], ids=["a"]))
    client.pause()
    client.cancel(client.submit(task("b"), id="b"))
    assert client.submit(task("c"), id="c").state == "running"

    # The queue is full, and nothing can finish.
    again = [client.submit(task(name), id=name, timeout_s=0) for name in "ab"]
    assert [(each, each.state) for each in again] == [
        ("a", "acknowledged"),
        ("b", "cancelled"),
    ]
    assert [group.state for group in client.rollout([task("a"), task("b")], ids=again)] == ["acknowledged", "cancelled"]

    client.resume(1)
    groups = client.rollout([task(name) for name in "abcd"], ids=list("abcd"))
    assert [(group.task_id, group.state, len(group.episodes)) for group in groups] == [
        ("a", "acknowledged", 0),
        ("b", "cancelled", 0),
        ("c", "finished", 1),
        ("d", "finished", 1),
    ]


def test_a_batch_with_no_ids_raises_when_someone_else_cancels_it(serve):
    """The trainers' adapters count on a group with all its episodes for each task."""
    client = serve().client()
    client.pause()
    with ThreadPoolExecutor() as pool:
        pending = pool.submit(client.rollout, [task()])
        while not pending.done():
            client.cancel_all()
    with pytest.raises(GroupClosed) as closed:
        pending.result()
    assert pickle.loads(pickle.dumps(closed.value)).state == "cancelled"


def test_a_timeout_loses_nothing(serve, policy):
    client = serve(max_pending=2).client()
    client.pause()
    tasks = [task(name) for name in "abc"]
    with pytest.raises(Timeout, match=r"after 0\.2 s, 3 of 3 groups have not come") as late:
        client.rollout(tasks, timeout_s=0.2)
    ids = pickle.loads(pickle.dumps(late.value)).ids
    with pytest.raises(TimeoutError, match=f"the group {ids[0]} has not come"):
        client.wait(ids[0], timeout_s=0)
    with pytest.raises(Timeout, match="it is full"):
        client.submit(task("d"), timeout_s=0.1)
    assert client.status().groups == {"running": 2, "finished": 0, "acknowledged": 0, "cancelled": 0}

    client.resume(1)
    groups = client.rollout(tasks, ids=ids, timeout_s=300)
    assert [(group.task_id, group.baseline) for group in groups] == [("a", 1), ("b", 1), ("c", 1)]
    assert len(policy.requests) == 6
    assert client.wait(ids[0], timeout_s=0) == groups[0]


def test_a_timeout_holds_against_a_silent_server():
    async def wait_for_all(client):
        waits = [client.submit, client.wait, client.cancel, lambda name, **limit: client.rollout([name], **limit)]
        calls = [*(wait("a", timeout_s=0) for wait in waits), client.pause(timeout_s=0), client.cancel_all(timeout_s=0)]
        return await asyncio.gather(*calls, return_exceptions=True)

    with socket.create_server(("127.0.0.1", 0)) as silent:
        errors = asyncio.run(wait_for_all(AsyncClient(f"http://127.0.0.1:{silent.getsockname()[1]}", "key")))
    assert [type(error) for error in errors] == [Timeout] * 6


def test_a_rollout_outlasts_a_killed_server(serve, policy):
    asked, release = threading.Event(), threading.Event()

    async def generate(request):
        asked.set()
        while not release.is_set():
            await asyncio.sleep(0.01)
        return await policy.generate(request)

    port = free_port()
    first = serve(generate, port=port)
    with ThreadPoolExecutor() as pool:
        pending = pool.submit(first.client(retry_s=120).rollout, [task()], ids=["step-1"])
        assert asked.wait(60)
        os.kill(first.pid, signal.SIGKILL)
        release.set()
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("ROLLCAGE_ADMIN_KEY", first.admin_key)
            second = serve(port=port)
        [group] = pending.result(60)

    assert [(episode.attempt, episode.reward) for episode in group.episodes] == [(2, 1)]
    assert second.client().rollout([task()], ids=["step-1"]) == [group]


def test_a_refused_task_cancels_the_rest_of_its_batch(serve):
    client = serve().client()
    client.pause()
    with pytest.raises(ApiError, match="task: grader") as refusal:
        client.rollout([task(), {"id": "x", "prompt": "No grader."}])
    assert pickle.loads(pickle.dumps(refusal.value)).code == "invalid_request"
    assert client.status().groups == {"running": 0, "finished": 0, "acknowledged": 0, "cancelled": 1}
    with pytest.raises(TypeError, match="a list of tasks"):
        client.rollout(task())


def test_every_shard_is_paused_and_resumed(tmp_path, model, policy, monkeypatch):
    monkeypatch.setenv("ROLLCAGE_ADMIN_KEY", "shared-key")
    with (
        EngineServer(policy.generate, context_length=CONTEXT) as engine,
        LocalServer(model=model, engine=engine, store=tmp_path / "one") as one,
        LocalServer(model=model, engine=engine, store=tmp_path / "two") as two,
        LocalServer(gateway=[one.url, two.url], store=tmp_path / "service") as service,
    ):
        client = Client(service.url, retry_s=0.5)
        with client.updating("v1"):
            assert [shard.client().weights()[0].paused for shard in (one, two)] == [True, True]
        [group] = client.rollout([task()], n=2)
        assert [(row.min_version, row.max_version) for row in rows_of([group])] == [("v1", "v1")] * 2

        with pytest.raises(ZeroDivisionError), client.updating("v2"):
            raise ZeroDivisionError
        assert [(each.paused, each.version) for each in client.weights()] == [(True, "v1")] * 2

        client.start_afresh()
        assert [(each.paused, each.version) for each in client.weights()] == [(False, "unannounced")] * 2

        one.close()
        assert [each.version for each in client.resume("v2")] == ["v2"]
        two.close()
        with pytest.raises(Unreachable, match=one.url):
            client.resume("v3")


def test_a_wrong_set_up_is_named(serve):
    with pytest.raises(RollcageError, match="ROLLCAGE_ADMIN_KEY"):
        AsyncClient()
    with pytest.raises(RollcageError, match="http://"):
        Client("localhost:8400", "key")
    with pytest.raises(ApiError, match="unauthorized"):
        Client(serve().url, "wrong").status()
