"""A trainer's `generate`, behind a live gateway."""

import asyncio
import threading
import time
import urllib.error
import urllib.request

import pytest
from support import CONTEXT, END, assert_exact, node_agent, task, text_of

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
        client = serve(engine=engine.url, engine_kind="shim").client()
        for version in (1, 2):
            client.resume(version)
            row = only_row(client, sampling={"temperature": 0.5, "top_k": 7, "max_tokens": 99})

    assert (row.logprobs_mode, row.prefix_cache) == ("processed_logprobs", "salted")
    assert {(each.temperature, each.top_p, each.top_k, each.max_tokens) for each in requests} == {(0.5, 1, 7, 99)}
    first, second, third, _ = requests
    assert first.cache_salt == second.cache_salt != third.cache_salt
    assert first.session_id == second.session_id != third.session_id


@pytest.mark.parametrize("takes_schema", [True, False])
def test_a_schema_reaches_only_a_function_that_takes_one(serve, takes_schema):
    schemas = []

    def generate(request):
        schemas.append(request.json_schema)
        ids = [*(b"No." if len(schemas) == 1 else b"{}"), END]
        return Generation(ids, [float("nan") if request.json_schema else -1.0] * len(ids))

    agent = node_agent("""const response_format = { type: "json_object" };
const body = JSON.stringify({ messages: [{ role: "user", content: task }], response_format });
await (await fetch(gateway_url + "/chat/completions", { method: "POST", body })).text();
""")
    with EngineServer(generate, context_length=CONTEXT, takes_schema=takes_schema) as engine:
        [group] = serve(engine=engine.url, engine_kind="shim", agent_command=agent).client().rollout([task()])

    [episode] = group.episodes
    [row] = episode.trajectories
    assert schemas == [None, {"type": "object"} if takes_schema else None]
    assert (text_of(row.response_ids), row.response_mask) == ("{}<|im_end|>", [int(not takes_schema)] * 3)
    assert (episode.advantage, episode.sampled_tokens, episode.delivered_tokens) == (0, 7, 0 if takes_schema else 3)


def test_an_aborted_reply_goes_on_under_the_engines_own_versions(serve, policy):
    versions = iter([7, 8, None])

    async def generate(request):
        version = next(versions)
        ids, logprobs = policy.sample(request.prompt_ids, 5 if version == 7 else request.max_tokens)
        return Generation(ids, logprobs, aborted=version == 7, version=version)

    row = only_row(serve(generate).client())
    assert [span.version for span in row.version_spans] == [7, 8, None]
    assert (row.version_spans[0].end, row.max_version, row.prefix_cache) == (5, None, "unsalted")


@pytest.mark.parametrize("ends_early", [True, False])
def test_a_pause_waits_for_generate_and_keeps_its_tokens(serve, policy, ends_early):
    asked, returned = threading.Event(), threading.Event()

    def generate(request):
        if asked.is_set():
            return Generation(*policy.sample(request.prompt_ids, request.max_tokens))
        asked.set()
        deadline = time.monotonic() + 60
        while not request.interrupted and time.monotonic() < deadline:
            time.sleep(0.01)
        assert request.interrupted
        time.sleep(0.2)
        returned.set()
        return Generation(*policy.sample(request.prompt_ids, 5 if ends_early else 99), aborted=ends_early)

    client = serve(generate).client()
    client.resume(1)
    group_id = client.submit(task())
    assert asked.wait(60)
    with client.updating(2):
        assert returned.is_set()
    [row] = client.wait(group_id).episodes[0].trajectories
    assert_exact(row.prompt_ids, row.response_ids, row.response_mask, row.response_logprobs)
    assert [span.version for span in row.version_spans] == ([1, 2, 2] if ends_early else [1, 2])


def test_a_cancelled_group_cancels_generate(serve):
    asked, cancelled = threading.Event(), threading.Event()

    async def generate(request):
        asked.set()
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    client = serve(generate).client()
    client.submit(task(), id="g")
    assert asked.wait(60)
    client.start_afresh()
    assert cancelled.wait(60)
    assert client.submit(task(), id="g").state == "cancelled"


@pytest.mark.parametrize(
    ("generate", "cause"),
    [
        (lambda _: Generation([65, 66], [-1, -1]), "not on a stop id"),
        (lambda _: Generation([65, END], [-1]), "2 ids with 1 logprobs"),
        (lambda _: Generation([END], [float("-inf")]), "not finite"),
        (lambda _: Generation([65, END, END], [-1, -1, 0]), "after a stop id"),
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
