"""Groups whose rewards are planned, for trainers that compute their own baselines."""

import hashlib
import json
import re
import subprocess
from collections import Counter

import numpy as np
from support import VOCAB_SIZE, Policy, node_agent, true_logprob, write_model

from rollcage.server import find_command

# An episode that earns 1 has three rows, of which the main one is not the longest. Any other has one.
AGENT = node_agent(r"""const command = (await say(main, task)).split("\n")[1];
execSync(command);
if (command === "touch won") {
  await say([], "Make the file with_a_name_that_is_longer_than_the_main_row.");
  await say([], "Anything else?");
}
await say(main, "It ran.");
""")
SETTINGS = {"agent_command": AGENT, "retries": 0, "concurrency": 4}
FILES = {"1": "won", "0": "lost", "x": "broken"}


def planned(plan):
    """Its episodes take the plan's letters in turn: reward 1, reward 0, or x for an engine that fails."""
    return {"id": plan, "prompt": f"Follow the plan {plan}.", "grader": {"kind": "command", "command": "test -f won"}}


class PlannedPolicy(Policy):
    def __init__(self):
        super().__init__()
        self._begun = Counter()

    def reply(self, prompt):
        if "touch broken" in prompt:
            raise RuntimeError("the engine broke")
        if not (asked := re.match(r"Follow the plan (\w+)\.", prompt.split("<|im_start|>user\n")[-1])):
            return super().reply(prompt)
        plan = asked[1]
        self._begun[plan] += 1
        return f"```bash\ntouch {FILES[plan[(self._begun[plan] - 1) % len(plan)]]}\n```"


# More experts than a byte holds, so Rollcage gives uint16, which neither trainer takes.
EXPERTS = {"num_hidden_layers": 2, "num_experts_per_tok": 2, "num_experts": 300}


def true_routes(ids, version):
    """For every id but the last. The first layer's follow from the whole context, and the second's name the weights."""
    context, routes = hashlib.sha256(), []
    for token in ids[:-1]:
        context.update(b"%d " % token)
        first, second = context.digest()[:2]
        routes.append([[first % 150, 150 + second % 150], [version, 299]])
    return np.array(routes, dtype=np.uint16)


def routed_versions(ids, mask, routes):
    """Holds a trainer's routes to their positions, and gives the weights that routed each trained token."""
    routes = np.asarray(routes)[: len(ids) - 1]
    assert routes[:, 0].tolist() == true_routes(ids, 0)[:, 0].tolist()
    return routes[-len(mask) :, 1, 0][np.array(mask, dtype=bool)].tolist()


def true_logprobs(ids):
    """What the scripted policy's weights give each id but the first."""
    return [true_logprob(ids[:at], ids[at]) for at in range(1, len(ids))]


def report_of(store):
    return json.loads(subprocess.check_output([*find_command(), "report", "--store", store, "--json"]))


def write_rows(path, tasks):
    """A data set that both trainers read."""
    rows = [
        {"data_source": task["id"], "prompt": [{"role": "user", "content": task["prompt"]}], "rollcage_task": task}
        for task in tasks
    ]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def write_model_with_config(folder, **config):
    """Trainers read the model's shape even when they load no weights."""
    (write_model(folder) / "config.json").write_text(
        json.dumps({"model_type": "llama", "architectures": ["LlamaForCausalLM"], "vocab_size": VOCAB_SIZE, **config})
    )
    return str(folder)
