"""A user's program, which the test runs on the installed package. It prints the rewards of one group."""

import json
from pathlib import Path

from rollcage import EngineServer, LocalServer
from support import CONTEXT, Policy, assert_exact, task, write_model

with (
    EngineServer(Policy().generate, context_length=CONTEXT) as engine,
    LocalServer(model=write_model(Path("model")), engine=engine, agent="builtin", n=2) as server,
):
    [group] = server.client().rollout([task()])

for episode in group.episodes:
    [row] = episode.trajectories
    assert_exact(row.prompt_ids, row.response_ids, row.response_mask, row.response_logprobs)
print(json.dumps([episode.reward for episode in group.episodes]))
