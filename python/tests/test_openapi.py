"""The published document, checked by an outside validator and against live traffic."""

import json
import urllib.request

import jsonschema
import openapi_spec_validator
from support import task


def test_the_document_is_valid_and_true(serve, tmp_path):
    (tmp_path / "tasks.jsonl").write_text(json.dumps(task()))
    server = serve(tasks=tmp_path / "tasks.jsonl")
    document = json.load(urllib.request.urlopen(f"{server.url}/openapi.json"))
    openapi_spec_validator.validate(document)
    called = set()

    def call(method, path, body=None, id=""):
        operation = document["paths"][path][method.lower()]
        called.add(operation["operationId"])
        data = body
        if isinstance(body, dict):
            jsonschema.validate(body, operation["requestBody"]["content"]["application/json"]["schema"])
            data = json.dumps(body).encode()
        headers = {"authorization": f"Bearer {server.admin_key}"}
        request = urllib.request.Request(server.url + path.format(id=id), data, headers, method=method)
        response = urllib.request.urlopen(request)
        kind = response.headers.get_content_type()
        content = operation["responses"]["200"]["content"][kind]
        if kind == "application/octet-stream":
            return response.read()
        reply = json.load(response) if kind == "application/json" else response.read().decode()
        jsonschema.validate(reply, content["schema"])
        return reply

    for path in ("/health", "/metrics", "/info", "/weights", "/engines", "/rollouts"):
        call("GET", path)
    call("POST", "/weights/pause")
    call("POST", "/rollouts/leave_behind")
    call("POST", "/weights/resume", {"version": 1})
    call("POST", "/rollouts", {"id": "g", "task": task(), "with_conversations": True})
    [group] = call("POST", "/rollouts/receive", {"wait_s": 60})["groups"]
    assert call("POST", "/sessions/{id}/finalize", id=group["episodes"][0]["session_id"])["trajectories"]
    call("POST", "/rollouts/logprob_checks", {"id": "c", "parts": []})
    assert call("POST", "/rollouts/health", {"ids": ["g"]})["figures"]["episodes"] == 1
    call("POST", "/rollouts/acknowledge", {"ids": ["g"]})
    call("POST", "/rollouts/draws", {"id": "d", "count": 1, "max_groups": 1, "n": 2})
    assert call("POST", "/rollouts/receive", {"draw": "d", "wait_s": 60})["draw"]["dropped"]
    call("POST", "/rollouts/cancel", {"all": True})
    call("POST", "/rollouts/sessions", {"id": "s", "metadata": {"group_id": "mine"}, "group_size": 1})
    call("POST", "/rollouts/sessions/renew", {"id": "s"})
    call("POST", "/rollouts/sessions/end", {"id": "s", "reward": None})
    session = call("POST", "/sessions", {})["session_id"]
    recording = call("GET", "/sessions/{id}/recording", id=group["episodes"][0]["session_id"])
    call("POST", "/sessions/{id}/replay", recording, session)
    call("POST", "/sessions/{id}/reward_info", {"reward_info": {"reward": None}}, session)
    call("POST", "/sessions/{id}/delivered", {"reply_ids": []}, session)
    call("GET", "/sessions/{id}/conversation", id=session)
    call("GET", "/sessions/{id}", id=session)
    call("POST", "/sessions/{id}/end", id=session)

    documented = {operation["operationId"] for path in document["paths"].values() for operation in path.values()}
    of_runners = {"joinAsRunner", "renewRunner", "reportAsRunner", "endLeasedAttempt"}
    assert documented - called == {"addEngine", "removeEngine", *of_runners}
