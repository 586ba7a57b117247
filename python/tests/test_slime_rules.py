"""What the adapter for slime and Miles decides without either of them."""

import asyncio
from argparse import Namespace
from statistics import stdev
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from rollcage import RollcageError
from rollcage.slime import generate, post_process_rewards
from rollcage.slime.plan import check, plan_of
from rollcage.slime.workers import find_workers

FLAGS = {
    "rollcage": {"agent": "builtin"},
    **dict.fromkeys(["rollout_function_path", "eval_function_path"], "rollcage.slime.generate_rollout"),
    "hf_checkpoint": "model",
    "advantage_estimator": "grpo",
    "rewards_normalization": True,
    "grpo_std_normalization": True,
    "rollout_top_p": 1.0,
    "rollout_max_response_len": 512,
    "custom_reward_post_process_path": "rollcage.slime.post_process_rewards",
    **dict.fromkeys(["custom_generate_function_path", "custom_tis_function_path", "apply_chat_template_kwargs"]),
    **dict.fromkeys(["custom_megatron_before_train_step_hook_path", "rollout_max_context_len", "eval_max_context_len"]),
    **dict.fromkeys(["use_opd", "use_tis", "get_mismatch_metrics", "use_rollout_routing_replay"], False),
}
MILES = {"use_miles_router": False}


def flags(**changes):
    return Namespace(**{**FLAGS, **changes})


def row(group, episode, reward):
    return SimpleNamespace(
        group_index=group, rollout_id=episode, reward=reward or 0, metadata={"rollcage": {"scored": reward is not None}}
    )


# An episode of three rows, one with no reward, and two of one row. Then a lone reward, and a group with none.
ROWS = [
    *[row(0, 0, 1)] * 3,
    row(0, 1, None),
    row(0, 2, 0),
    row(0, 3, 0),
    row(1, 4, 5),
    row(1, 5, None),
    row(2, 6, None),
]
CENTRED = [2 / 3, 2 / 3, 2 / 3, 0, -1 / 3, -1 / 3, 0, 0, 0]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, [each / stdev([1, 0, 0]) for each in CENTRED]),
        ({"grpo_std_normalization": False}, CENTRED),
        ({"advantage_estimator": "reinforce_plus_plus_baseline"}, CENTRED),
        ({"rewards_normalization": False}, [1, 1, 1, 0, 0, 0, 5, 0, 0]),
    ],
)
def test_baselines_count_each_scored_episode_once(changes, expected):
    raw, trained = post_process_rewards(flags(**changes), ROWS)
    assert raw == [1, 1, 1, 0, 0, 0, 5, 0, 0]
    assert trained == pytest.approx(expected, abs=1e-5)


def evaluated(**fields):
    return {"eval_datasets": [SimpleNamespace(custom_generate_function_path=None, **fields)]}


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"rollout_top_p": 0.9}, "--rollout-top-p"),
        ({"use_opd": True, "opd_type": "sglang"}, "--opd-type sglang"),
        ({"advantage_estimator": "ppo"}, "--advantage-estimator"),
        ({"custom_reward_post_process_path": None}, "--custom-reward-post-process-path"),
        ({"custom_generate_function_path": "mine.generate"}, "--custom-generate-function-path"),
        ({"custom_tis_function_path": "rollcage.slime.tis_function", "use_tis": True}, "needs all of"),
        ({"rollcage": None}, "--custom-config-path"),
        ({"rollcage": {"max_staleness": 1}}, "max_staleness"),
        ({**MILES, "fully_async": True}, "--fully-async"),
        (evaluated(stop=["\n"]), "stop in --eval-config"),
        (evaluated(repetition_penalty=1.1), "repetition_penalty in --eval-config"),
        ({**evaluated(), "eval_function_path": "mine.evaluate"}, "--eval-function-path"),
        ({**evaluated(), "eval_max_context_len": 99}, "--eval-max-context-len"),
    ],
)
def test_what_cannot_be_exact_is_refused_by_its_flag(changes, named):
    with pytest.raises(RollcageError, match=named):
        check(flags(**changes))


def test_what_is_exact_is_taken():
    check(flags(**MILES, rollout_top_p=0.9))
    check(flags(use_opd=True, opd_type="megatron", **evaluated(repetition_penalty=1)))


def test_the_trainers_flags_decide_the_servers_settings():
    given = {"recipe": "mine.yaml", "rows": "drawn", "quantized": True, "agent": "builtin"}
    plan = plan_of(flags(rollcage=given, use_rollout_routing_replay=True), has_processor=True)
    assert (plan.recipe, plan.rows, plan.quantized) == ("mine.yaml", "drawn", True)
    assert plan.settings.items() >= {"model": "model", "routed_experts": True, "agent": "builtin"}.items()
    with pytest.raises(RollcageError, match="model, temperature cannot be set"):
        plan_of(flags(rollcage={"model": "other", "temperature": 1}), has_processor=False)


@pytest.mark.parametrize(("changes", "has_processor"), [({}, True), ({"train_backend": "fsdp"}, False)])
def test_miles_gets_one_row_an_episode_where_it_would_drop_some(changes, has_processor):
    with pytest.raises(RollcageError, match=r"in Miles with .* set rows to"):
        plan_of(flags(**MILES, **changes), has_processor=has_processor)


def test_the_hook_alone_names_the_flag_that_it_needs():
    with pytest.raises(RollcageError, match="--rollout-function-path"):
        asyncio.run(generate(flags(), None, {}))


def found(replies_at, **changes):
    """One server plays the router, and under /a, /b and so on each worker."""

    async def answer(request):
        reply = replies_at(str(request.url.origin())).get(request.path)
        return web.json_response(reply, status=200 if reply else 404)

    async def find():
        app = web.Application()
        app.router.add_get("/{route:.*}", answer)
        async with Server(app, host="127.0.0.1") as server:
            urls, version = await find_workers(
                flags(sglang_router_ip="127.0.0.1", sglang_router_port=server.port, **changes)
            )
        return [url.rpartition("/")[2] for url in urls], version

    return asyncio.run(find())


def test_each_worker_that_answers_is_found_once():
    def replies(root):
        urls = [f"{root}/{name}" for name in ("a@0", "a@1", "old", "lost")]
        return {
            "/workers": {"workers": [{"url": url} for url in urls]},
            "/list_workers": {"urls": urls[2:]},
            "/a/model_info": {"weight_version": "7"},
            "/old/get_weight_version": {"weight_version": "7"},
        }

    assert found(replies) == (["a", "old"], "7")
    assert found(replies, use_miles_router=True) == (["old"], "7")


@pytest.mark.parametrize(
    ("kind", "message"), [("prefill", "separate prefill and decode"), ("regular", "none of the 1 SGLang servers")]
)
def test_workers_that_cannot_be_used_are_an_error(kind, message):
    with pytest.raises(RollcageError, match=message):
        found(lambda root: {"/workers": {"workers": [{"url": f"{root}/a", "worker_type": kind}]}})
