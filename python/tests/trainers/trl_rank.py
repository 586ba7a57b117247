"""One of two gloo ranks. The second is `slow`, with episodes that outlast `ddp_timeout`, or has a `faulty` mask."""

import json
import sys
from datetime import timedelta

import torch.distributed as dist
from support import task
from trl import GRPOConfig, GRPOTrainer

from rollcage import LogprobFault
from rollcage.trl import Rollouts, dataset, reward

TIMEOUT_S = 10

model, out, case = sys.argv[1:]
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
slow, faulty = (args.process_index == 1 and case == name for name in ("slow", "faulty"))
ask = """'fetch(process.env.OPENAI_BASE_URL + "/chat/completions", { method: "POST", body: process.argv[1] })'"""
body = json.dumps({"messages": [{"role": "user", "content": "Hello."}]})
agent = f"/rollcage/bin/node -e {ask} '{body}'; " + (f"sleep {2 * TIMEOUT_S}; touch done" if slow else "true")


class Trainer(GRPOTrainer):
    def _generate(self, prompts):
        # As `ddp_timeout` would, but only from here on, so that a slow start does not count.
        dist.barrier()
        dist.set_timeout(timedelta(seconds=TIMEOUT_S))
        return super()._generate(prompts)

    def _generate_and_score_completions(self, inputs):
        batch = super()._generate_and_score_completions(inputs)
        if faulty:
            batch["tool_mask"][:, 0] = 0
        return batch


with Rollouts(agent_command=agent) as rollouts:
    trainer = Trainer(model, reward, args, train_dataset=dataset([task()]), rollout_func=rollouts)
    try:
        trainer.train()
        print(json.dumps(trainer.state.log_history[0]))
    except LogprobFault as error:
        print(json.dumps({"updates": trainer.state.global_step, "cause": error.check.fault.cause}))
