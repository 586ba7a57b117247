"""The recipe's servers on the real NeMo Gym, with episodes from a live Rollcage."""

import asyncio
import json
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import httpx
import numpy as np
import pytest
from gym_servers import CHECKOUT, RECIPE, agent_server, environment, load_config, relay_server, wait_until
from nemo_gym.base_resources_server import BaseVerifyResponse
from nemo_gym.openai_utils import (
    NeMoGymChatCompletion,
    NeMoGymChatCompletionMessageForTraining,
    NeMoGymResponse,
    NeMoGymResponseCreateParamsNonStreaming,
    TokenIDLogProbMixin,
)
from nemo_gym.responses_converter import ResponsesConverter
from nemo_gym.token_id_capture.staging import decode_routed_experts
from nemo_rl_double import PolicyServer, message_log
from planned import true_routes, write_model_with_config
from support import CONTEXT, PAD, TEMPLATE, TWO_ROW_AGENT, Policy, assert_exact, task, text_of

from rollcage import EngineServer, Generation, LocalServer

REPLIES = ["```bash\ntouch done\n```<|im_end|>", "Done.<|im_end|>"]
ONE_PIXEL = "R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7"

# A template with reasoning and tool calls, and a policy that uses both.
TOOL_TEMPLATE = (
    "{% if tools %}{{ '<|im_start|>system\\n' + tools | tojson + '<|im_end|>\\n' }}{% endif %}"
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\\n' }}"
    "{% if m.reasoning_content %}{{ '<think>\\n' + m.reasoning_content + '\\n</think>\\n\\n' }}{% endif %}"
    "{{ m.content or '' }}{% for call in m.tool_calls or [] %}"
    "{{ '<tool_call>\\n' + call.function | tojson + '\\n</tool_call>' }}{% endfor %}{{ '<|im_end|>\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
TOOL_REPLY = (
    "<think>\nOne command.\n</think>\n\nOn it.\n"
    '<tool_call>\n{"name": "bash", "arguments": {"command": "touch done"}}\n</tool_call>'
)


class ToolPolicy(Policy):
    def reply(self, prompt):
        return "Done." if "<|im_start|>tool" in prompt else TOOL_REPLY


@pytest.fixture
def with_tools(tmp_path):
    (tmp_path / "tools.jinja").write_text(TOOL_TEMPLATE)
    return {"generate": ToolPolicy().generate, "chat_template": tmp_path / "tools.jinja", "family": "hermes"}


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    # Gym writes its caches and results where it runs.
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ROLLCAGE_CHECKOUT", str(CHECKOUT))


@pytest.fixture
def gym(serve, monkeypatch):
    """Starts the agent server in front of a Rollcage, and gives an HTTP client of it. It ends before `serve`'s."""
    with ExitStack() as stack:

        def start(server, **agent):
            monkeypatch.setenv("ROLLCAGE_ADMIN_KEY", server.admin_key)
            return stack.enter_context(agent_server(load_config(["gym.yaml"], {"url": server.url, **agent})))

        yield start


def row(rollcage_task, **params):
    return {"rollcage_task": rollcage_task, "responses_create_params": {"input": [], **params}}


def run(agent, rollcage_task, **params):
    reply = agent.post("/run", json=row(rollcage_task, **params))
    assert reply.status_code == 200, reply.text
    BaseVerifyResponse.model_validate(reply.json())
    return reply.json()


def generations(result):
    return [text_of(i["generation_token_ids"]) for i in result["response"]["output"] if "generation_token_ids" in i]


def write_lines(path, rows):
    path.write_text("".join(json.dumps(one) + "\n" for one in rows))
    return path


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_each_call_has_routes_that_gyms_own_reader_takes(gym, policy, model, tmp_path):
    def generate(request):
        ids, logprobs = policy.sample(request.prompt_ids, request.max_tokens)
        return Generation(ids, logprobs, routed_experts=true_routes(request.prompt_ids + ids, 0))

    with (
        EngineServer(generate, context_length=CONTEXT, gives_routes=True) as engine,
        LocalServer(model=model, engine=engine, agent="builtin", routed_experts=True) as server,
    ):
        calls = run(gym(server), task())["response"]["output"][::2]
    assert len(calls) == 2
    for call in calls:
        routes = np.array(decode_routed_experts(call["routed_experts"]).values)
        assert routes[:-1].tolist() == true_routes(call["prompt_token_ids"] + call["generation_token_ids"], 0).tolist()


def test_a_vision_model_plays_text_and_an_episode_with_an_image_is_refused(gym, policy, tmp_path):
    def generate(request):
        prompt = [each for token in request.prompt_ids for each in [token] * (3 if token == PAD else 1)]
        return Generation(*policy.sample(prompt, request.max_tokens), prompt_ids=prompt)

    model = write_model_with_config(tmp_path / "vision", image_token_id=PAD)
    parts = "{% for p in m.content %}{{ p.text if p.type == 'text' else '<|endoftext|>' }}{% endfor %}"
    content = "' }}{% if m.content is string %}{{ m.content }}{% else %}" + parts + "{% endif %}{{ '"
    (template := tmp_path / "t.jinja").write_text(TEMPLATE.replace("' + m.content + '", content))
    with (
        EngineServer(generate, context_length=CONTEXT, takes_images=True) as engine,
        LocalServer(model=model, engine=engine, agent="builtin", chat_template=template) as server,
    ):
        assert generations(run(agent := gym(server), task())) == REPLIES
        reply = agent.post("/run", json=row({**task(), "images": [f"data:image/gif;base64,{ONE_PIXEL}"]}))
    assert reply.status_code == 500 and "--images placeholder" in reply.text


def test_a_row_becomes_one_exact_episode(gym, serve, policy):
    server = serve(n=4)
    result = run(
        gym(server), task(solution="touch done # the answer"), temperature=0.5, top_p=0.9, max_output_tokens=64
    )

    assert (result["reward"], result["mask_sample"], result["outcome"]) == (1, False, "completed")
    assert_exact(*message_log(result))
    assert generations(result) == REPLIES
    assert [item["role"] for item in result["response"]["output"]] == ["assistant", "user", "assistant"]
    assert result["responses_create_params"]["input"][-1]["content"] == "Make the file done."
    assert [item["prompt_token_ids"] for item in result["response"]["output"][::2]] == [
        request.prompt_ids for request in policy.requests
    ]
    assert {(r.temperature, r.top_p, r.max_tokens) for r in policy.requests} == {(0.5, 0.9, 64)}
    assert result["delivered_share"] == 1
    assert "the answer" not in json.dumps(result)
    assert server.client().receive(timeout_s=0) == []


def test_the_token_fields_are_on_the_last_item_of_each_call(gym, serve, with_tools):
    result = run(gym(serve(**with_tools)), task())
    output = result["response"]["output"]
    assert result["reward"] == 1
    assert [(item["type"], "prompt_token_ids" in item) for item in output] == [
        ("reasoning", False),
        ("message", False),
        ("function_call", True),
        ("function_call_output", False),
        ("message", True),
    ]
    assert output[0]["summary"][0]["text"] == "One command."
    assert json.loads(output[2]["arguments"]) == {"command": "touch done"}
    assert output[2]["call_id"] == output[3]["call_id"]
    assert generations(result) == [TOOL_REPLY + "<|im_end|>", "Done.<|im_end|>"]
    assert_exact(*message_log(result))


SIDE_REPLY = "```bash\ntouch with_a_name_that_is_longer_than_the_main_row\n```<|im_end|>"


@pytest.mark.parametrize(("rule", "expected"), [("main", REPLIES), ("most_sampled", [SIDE_REPLY])])
def test_the_rule_picks_one_chain_and_the_share_says_what_is_left_out(gym, serve, rule, expected):
    result = run(gym(serve(agent_command=TWO_ROW_AGENT), row=rule), task())
    prompt, response, mask, logprobs = message_log(result)
    assert_exact(prompt, response, mask, logprobs)
    assert generations(result) == expected
    sampled = len("".join([*REPLIES, SIDE_REPLY]).replace("<|im_end|>", "."))
    assert (result["delivered_tokens"], result["sampled_tokens"]) == (sum(mask), sampled)
    assert result["delivered_share"] == sum(mask) / sampled


def test_an_example_that_the_agent_wrote_gets_no_tokens(gym, serve):
    example = '[{ role: "user", content: "Say hello." }, { role: "assistant", content: "Hello." }]'
    agent = TWO_ROW_AGENT.replace("const main = []", f"const main = {example}")
    result = run(gym(serve(agent_command=agent)), task())
    assert [item["role"] for item in result["responses_create_params"]["input"]] == ["user", "assistant", "user"]
    texts = [item["content"][0]["text"] for item in result["response"]["output"] if "generation_token_ids" in item]
    assert [text + "<|im_end|>" for text in texts] == generations(result) == REPLIES
    assert_exact(*message_log(result))


def test_what_is_not_a_scored_episode_is_an_error_with_its_cause(gym, serve, tmp_path):
    server = serve(tasks=write_lines(tmp_path / "tasks.jsonl", [task(id=7)]))
    agent = gym(server, retry_s=0.1)
    assert run(agent, 7)["reward"] == 1

    def refusal(body, route="/run"):
        reply = agent.post(route, json=body)
        assert "reward" not in reply.json()
        return f"{reply.status_code} {reply.text}"

    for body, status, cause in [
        (row(task(setup="exit 1")), "500", "has no reward: setup_failed"),
        (row("absent"), "4", "absent"),
        (row({"id": "bare", "prompt": "Hello."}), "4", "grader"),
        (row("7", temperature=-1), "4", "temperature"),
        (row("7", input="Another prompt."), "422", "sets input"),
        (row("7", instructions="Be brief."), "422", "sets instructions"),
        ({"responses_create_params": {"input": []}}, "422", "rollcage_task"),
    ]:
        answer = refusal(body)
        assert answer.startswith(status) and cause in answer, answer
    assert refusal({"input": "Hello."}, "/v1/responses").startswith("501")
    server.close()
    assert refusal(row("7")).startswith("503")


def test_a_stale_episode_keeps_its_reward_and_has_no_output(gym, serve, policy):
    async def overtaken(request):
        await server.async_client().resume(len(policy.requests) + 1)
        return await policy.generate(request)

    server = serve(overtaken, max_staleness=0)
    server.client().resume(0)
    result = run(gym(server), task())
    assert (result["reward"], result["response"]["output"], result["delivered_share"]) == (1, [], 0)


def test_a_caller_that_leaves_cancels_its_episode(gym, serve):
    asked = []

    async def never(request):
        asked.append(request)
        await asyncio.Event().wait()

    server = serve(never)
    agent = gym(server)
    body = json.dumps(row(task()))
    with socket.create_connection((agent.base_url.host, agent.base_url.port)) as caller:
        head = f"POST /run HTTP/1.1\r\nhost: gym\r\ncontent-type: application/json\r\ncontent-length: {len(body)}"
        caller.sendall(f"{head}\r\n\r\n{body}".encode())
        wait_until(lambda: asked)
    wait_until(lambda: server.client().status().groups.get("cancelled") == 1, timeout_s=30)


def test_gyms_collector_scores_the_recipes_rows_and_sets_failures_aside(serve, tmp_path, monkeypatch):
    rows = read_lines(RECIPE / "rows.jsonl")
    known = [one["id"] for one in read_lines(CHECKOUT / "configs/quickstart-tasks.jsonl")]
    assert [one["rollcage_task"] for one in rows] == known
    tasks = [task("coin", id=known[0]), task(id=known[1], setup="exit 1")]
    server = serve(tasks=write_lines(tmp_path / "tasks.jsonl", tasks))
    monkeypatch.setenv("ROLLCAGE_ADMIN_KEY", server.admin_key)
    config = load_config(["gym.yaml"], {"url": server.url})
    collection = {
        "input_jsonl_fpath": str(RECIPE / "rows.jsonl"),
        "output_jsonl_fpath": str(tmp_path / "rollouts.jsonl"),
        "limit": 2,
        "num_repeats": 2,
        "route_failures_to_sidecar": True,
    }
    with agent_server(config), relay_server(config):
        command = [Path(sys.executable).with_name("gym"), "eval", "run", "--no-serve"]
        subprocess.run(command, env=environment(config, **collection), check=True, timeout=240)

    results = read_lines(tmp_path / "rollouts.jsonl")
    assert sorted(result["reward"] for result in results) == [0, 1]
    for result in results:
        assert_exact(*message_log(result))
    failures = read_lines(tmp_path / "rollouts_failures.jsonl")
    assert [(failure["_ng_failure_class"], "reward" in failure) for failure in failures] == [
        ("agent_run_error", False)
    ] * 2
    (metrics,) = json.loads((tmp_path / "rollouts_aggregate_metrics.json").read_text())
    assert metrics["agent_metrics"]["mean/reward"] == 0.5
    assert metrics["agent_metrics"]["mean/delivered_share"] == 1
    health = [
        metrics["agent_metrics"][f"rollcage/health/{name}"] for name in ("episodes", "failure_share", "pass_at_2")
    ]
    assert health == [4, 0.5, 1]
    assert [result["rollcage/health/turns_per_episode"] for result in results] == [2, 2]


def test_under_nemo_rl_ids_go_through_its_chat_route_exactly_or_not_at_all(tmp_path, model):
    with PolicyServer() as vllm:
        settings = {"context_length": CONTEXT, "settings": {"store": str(tmp_path / "store"), "retries": 0}}
        policy = {"policy_base_url": [vllm.url], "policy_model_name": str(model), "policy_api_key": "none"}
        with agent_server(load_config(["gym.yaml", "nemo-rl.yaml"], settings, **policy)) as agent:
            result = run(agent, task(), temperature=1, top_p=1, max_output_tokens=64)
            assert (result["reward"], generations(result)) == (1, REPLIES)
            assert_exact(*message_log(result))

            off_policy = agent.post("/run", json=row(task(), temperature=0.5))
            assert off_policy.status_code == 500 and "NeMo-RL answered HTTP 500" in off_policy.text

            vllm.generation_prompt = "assistant\n<think>\n"
            other_template = agent.post("/run", json=row(task()))
            assert other_template.status_code == 500 and "did not confirm the ids" in other_template.text


@pytest.fixture
def session(serve, with_tools):
    """Posts to a session that returns token fields."""
    server = serve(**with_tools)
    with httpx.Client(base_url=server.url, headers={"authorization": f"Bearer {server.admin_key}"}, timeout=60) as http:
        opened = http.post("/sessions", json={"token_fields": True}).raise_for_status().json()
        yield lambda route, body: http.post(f"/sessions/{opened['session_id']}{route}", json=body).raise_for_status()


def assert_two_calls_make_one_row(session, ask):
    """`ask` answers a Gym request with Gym's output items, which are echoed as its agents do."""
    tool = {"type": "function", "name": "bash", "parameters": {"type": "object"}, "strict": False}
    opening = [{"role": "user", "content": "Make the file done."}]
    first = ask(NeMoGymResponseCreateParamsNonStreaming(input=opening, tools=[tool]))
    assert [isinstance(item, TokenIDLogProbMixin) for item in first] == [False] * (len(first) - 1) + [True]
    answer = {"type": "function_call_output", "call_id": first[-1].call_id, "output": "It ran."}
    second = ask(NeMoGymResponseCreateParamsNonStreaming(input=[*opening, *first, answer], tools=[tool]))

    log = message_log({"response": {"output": [item.model_dump() for item in [*first, *second]]}})
    assert_exact(*log)
    (stored,) = session("/finalize", {}).json()["trajectories"]
    assert log == tuple(stored[key] for key in ("prompt_ids", "response_ids", "response_mask", "response_logprobs"))
    assert stored["num_turns"] == 2


def test_a_session_puts_token_fields_on_a_responses_reply(session):
    def ask(params):
        return NeMoGymResponse.model_validate(
            session("/v1/responses", params.model_dump(exclude_unset=True)).json()
        ).output

    assert_two_calls_make_one_row(session, ask)


def test_a_session_puts_token_fields_on_a_chat_message(session):
    converter = ResponsesConverter(return_token_id_information=True)
    bodies = []

    def ask(params):
        bodies.append(converter.responses_to_chat_completion_create_params(params).model_dump(exclude_unset=True))
        (choice,) = NeMoGymChatCompletion.model_validate(session("/v1/chat/completions", bodies[-1]).json()).choices
        assert isinstance(choice.message, NeMoGymChatCompletionMessageForTraining)
        return converter.postprocess_chat_response(choice)

    assert_two_calls_make_one_row(session, ask)
    assert "generation_token_ids" in bodies[-1]["messages"][1]
