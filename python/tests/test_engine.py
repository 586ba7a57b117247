"""A trainer's `generate`, behind a live gateway."""

import asyncio
import threading
import urllib.error
import urllib.request

import pytest
from support import CONTEXT, END, assert_exact, task

from rollcage import EngineServer, Generation


def only_row(client, **options):
    [group] = client.rollout([task()], **options)
    [row] = group.episodes[0].trajectories
    assert_exact(row.prompt_ids, row.response_ids, row.response_mask, row.response_logprobs)
    return row


def test_a_plain_function_gets_the_groups_sampling_and_the_salt(serve, policy):
    requests = []

    def generate(request):
        requests.append(request)
        return Generation(*policy.sample(request.prompt_ids, request.max_tokens))

    with EngineServer(generate, context_length=CONTEXT, logprobs_mode="processed_logprobs", salts_cache=True) as engine:
        client = serve(engine=engine).client()
        for version in (1, 2):
            client.resume(version)
            row = only_row(client, sampling={"temperature": 0.5, "top_k": 7, "max_tokens": 99})

    assert (row.logprobs_mode, row.prefix_cache) == ("processed_logprobs", "salted")
    assert {(each.temperature, each.top_p, each.top_k, each.max_tokens) for each in requests} == {(0.5, 1, 7, 99)}
    first, second, third, _ = requests
    assert first.cache_salt == second.cache_salt != third.cache_salt
    assert first.session_id == second.session_id != third.session_id


def test_an_aborted_reply_goes_on_under_the_engines_own_versions(serve, policy):
    versions = iter([7, 8, None])

    async def generate(request):
        version = next(versions)
        ids, logprobs = policy.sample(request.prompt_ids, 5 if version == 7 else request.max_tokens)
        return Generation(ids, logprobs, aborted=version == 7, version=version)

    row = only_row(serve(generate).client())
    assert [span.version for span in row.version_spans] == [7, 8, None]
    assert (row.version_spans[0].end, row.max_version, row.prefix_cache) == (5, None, "unsalted")


def test_a_pause_cancels_generate(serve, policy):
    asked, cancelled = threading.Event(), threading.Event()

    async def generate(request):
        if not asked.is_set():
            asked.set()
            try:
                await asyncio.Event().wait()
            finally:
                cancelled.set()
        return await policy.generate(request)

    client = serve(generate).client()
    group_id = client.submit(task())
    assert asked.wait(60)
    with client.updating(1):
        assert cancelled.wait(60)
    [episode] = client.wait(group_id).episodes
    assert (episode.reward, episode.trajectories[0].min_version) == (1, 1)


@pytest.mark.parametrize(
    ("generate", "cause"),
    [
        (lambda _: Generation([65, 66], [-1, -1]), "not on a stop id"),
        (lambda _: Generation([65, END], [-1]), "2 ids with 1 logprobs"),
        (lambda _: Generation([END], [float("-inf")]), "not finite"),
        (lambda _: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_a_faulty_generate_gives_no_reward_and_no_rows(serve, generate, cause):
    [group] = serve(generate).client().rollout([task()])
    [episode] = group.episodes
    assert (episode.outcome, episode.reward, episode.trajectories) == ("engine_failed", None, [])
    assert cause in episode.detail


def test_it_refuses_a_caller_without_its_key(policy):
    with (
        EngineServer(policy.generate, context_length=CONTEXT) as engine,
        pytest.raises(urllib.error.HTTPError) as refusal,
    ):
        urllib.request.urlopen(engine.url.split("?")[0] + "generate", data=b"{}")
    assert refusal.value.code == 401
