"""Trains a LoRA on Tinker with episodes from Rollcage. Set TINKER_API_KEY first."""

import argparse
import itertools
import json
from pathlib import Path

import tinker
from rollcage import EngineServer, LocalServer
from rollcage.tinker import Checker, Sampler, to_datums

HERE = Path(__file__).parent

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="Qwen/Qwen3-8B", help="Tinker's base model, and the tokenizer's hub name")
parser.add_argument("--context-length", type=int, default=32768, help="at most Tinker's limit for the model")
parser.add_argument("--tasks", type=Path, default=HERE.parent / "quickstart-tasks.jsonl")
parser.add_argument("--recipe", type=Path, default=HERE / "rollcage.yaml")
parser.add_argument("--store", default=".rollcage")
parser.add_argument("--steps", type=int, default=10)
parser.add_argument("--groups", type=int, default=8, help="tasks in a step")
parser.add_argument("-n", type=int, help="episodes for each task (default: the recipe's)")
parser.add_argument("--loss", choices=["importance_sampling", "ppo"], default="importance_sampling")
parser.add_argument("--learning-rate", type=float, default=2e-5)
parser.add_argument("--wandb", metavar="PROJECT", help="log each step's health figures there; needs the wandb package")
args = parser.parse_args()

if args.wandb:
    import wandb

    wandb.init(project=args.wandb, config=vars(args))

with args.tasks.open(encoding="utf-8") as lines:
    tasks = itertools.cycle([json.loads(line) for line in lines if line.strip()])
trainer = tinker.ServiceClient().create_lora_training_client(args.model).result()
sampler = Sampler(trainer.save_weights_and_get_sampling_client().result(), version=0)

with (
    EngineServer(sampler.generate, context_length=args.context_length) as engine,
    LocalServer(args.recipe, model=args.model, engine=engine, store=args.store, n=args.n) as server,
):
    rollcage = server.client()
    check = Checker(rollcage)
    # What a killed run left in the store belongs to other weights.
    rollcage.cancel_all()
    version = 0
    rollcage.resume(version)
    for step in range(1, args.steps + 1):
        groups = rollcage.rollout(itertools.islice(tasks, args.groups))
        # A group whose rewards are all equal has no gradient, and Tinker would still charge for its tokens.
        trained = [group for group in groups if any(episode.advantage for episode in group.episodes)]
        data = to_datums(trained)
        if data:
            # Waited for, so that no step is taken on a gradient that failed part-way.
            check(trained, data, trainer.forward_backward(data, args.loss).result(), version)
            trainer.optim_step(tinker.AdamParams(learning_rate=args.learning_rate)).result()
            version = step
            sampler.swap(trainer.save_weights_and_get_sampling_client().result(), version)
            rollcage.resume(version)
        if args.wandb:
            wandb.log(rollcage.health(groups, prefix="rollcage/health/"), step=step)
        rewards = [episode.reward for group in groups for episode in group.episodes]
        scored = [reward for reward in rewards if reward is not None]
        if not scored:
            raise SystemExit(f"no episode got a reward; the first ended with: {groups[0].episodes[0].detail}")
        mean, unscored = sum(scored) / len(scored), len(rewards) - len(scored)
        print(json.dumps({"step": step, "reward": mean, "unscored": unscored, "rows": len(data)}), flush=True)

print(json.dumps({"checkpoint": trainer.save_state("final").result().path}))
