import asyncio
import json
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from support import assert_exact, task

from rollcage import ApiError, GroupClosed, RollcageError, Timeout, TooFewGroups


@pytest.fixture
def server(serve, tmp_path):
    path = tmp_path / "tasks.jsonl"
    path.write_text("".join(f"{json.dumps(task(name))}\n" for name in ("coin", "done")))
    # One group at a time, so that the two episodes of a `coin` group get the two sides.
    return serve(tasks=path, n=2, max_pending=1)


def test_a_draw_gives_groups_with_a_signal_or_says_why_not(server):
    client = server.client()
    with pytest.raises(TooFewGroups, match=r"found 1 of 2 .* In 1, all episodes passed") as short:
        client.draw(2, max_groups=2)
    assert [group.task_id for group in short.value.groups] == ["coin"]

    groups = asyncio.run(server.async_client().draw(2, task_ids=["coin"], metadata={"step": 1}))
    assert [(group.id[-2:], group.metadata) for group in groups] == [(".0", {"step": 1}), (".1", {"step": 1})]
    for group in groups:
        assert sorted(episode.advantage for episode in group.episodes) == [-0.5, 0.5]
        for [row] in (episode.trajectories for episode in group.episodes):
            assert_exact(row.prompt_ids, row.response_ids, row.response_mask, row.response_logprobs)
    assert client.status().groups == {"running": 0, "finished": 0, "acknowledged": 3, "cancelled": 1}

    with pytest.raises(ApiError, match="evaluation is never filtered"):
        client.draw(1, purpose="eval")
    with pytest.raises(TypeError, match="list of ids"):
        client.draw(1, task_ids="coin")


def test_a_draw_is_picked_up_by_its_id_and_cancelled_with_its_caller(server, policy):
    client = server.client()
    client.pause()
    with pytest.raises(Timeout) as late:
        client.draw(1, task_ids=["coin"], timeout_s=0)
    client.resume(1)
    again = {"task_ids": ["coin"], "id": late.value.ids[0]}
    groups = client.draw(1, **again)
    assert server.client().draw(1, **again) == groups
    client.acknowledge(groups)
    assert [(group.id, group.state) for group in client.draw(1, **again)] == [(groups[0].id, "acknowledged")]
    assert len(policy.requests) == 4

    async def interrupt():
        other = server.async_client()
        drawing = asyncio.create_task(other.draw(3))
        while not (await other.status()).groups["running"]:
            await asyncio.sleep(0.01)
        drawing.cancel()
        await asyncio.gather(drawing, return_exceptions=True)

    client.pause()
    asyncio.run(interrupt())
    assert client.status().groups["running"] == 0
    with pytest.raises(Timeout):
        client.draw(1, id="d", timeout_s=0)
    client.cancel_draw("d")
    with pytest.raises(RollcageError, match="the draw d was cancelled"):
        client.draw(1, id="d")


def test_a_drawn_group_that_another_closes_is_an_error(server):
    client = server.client()
    client.pause()

    async def close_it():
        other = server.async_client()
        drawing = asyncio.create_task(other.draw(1))
        while not (await other.status()).groups["running"]:
            await asyncio.sleep(0.01)
        await other.cancel("known.0")
        await drawing

    with patch("uuid.uuid4", return_value=SimpleNamespace(hex="known")), pytest.raises(GroupClosed, match="cancelled"):
        asyncio.run(close_it())
