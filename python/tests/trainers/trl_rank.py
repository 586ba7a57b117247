"""One of two gloo ranks. The second's episodes outlast `ddp_timeout`."""

import json
import sys
from datetime import timedelta

import torch.distributed as dist
from support import task
from trl import GRPOConfig, GRPOTrainer

from rollcage.trl import Rollouts, dataset, reward

TIMEOUT_S = 10

model, out = sys.argv[1:]
args = GRPOConfig(
    out,
    use_cpu=True,
    bf16=False,
    report_to="none",
    save_strategy="no",
    ddp_backend="gloo",
    max_steps=1,
    logging_steps=1,
    num_generations=4,
    per_device_train_batch_size=2,
    max_completion_length=2,
)
assert args.world_size == 2
slow = args.process_index == 1
ask = """'fetch(process.env.OPENAI_BASE_URL + "/chat/completions", { method: "POST", body: process.argv[1] })'"""
body = json.dumps({"messages": [{"role": "user", "content": "Hello."}]})
agent = f"/rollcage/bin/node -e {ask} '{body}'; " + (f"sleep {2 * TIMEOUT_S}; touch done" if slow else "true")


class Trainer(GRPOTrainer):
    def _generate(self, prompts):
        # As `ddp_timeout` would, but only from here on, so that a slow start does not count.
        dist.barrier()
        dist.set_timeout(timedelta(seconds=TIMEOUT_S))
        return super()._generate(prompts)


with Rollouts(agent_command=agent) as rollouts:
    trainer = Trainer(model, reward, args, train_dataset=dataset([task()]), rollout_func=rollouts)
    trainer.train()
print(json.dumps(trainer.state.log_history[0]))
