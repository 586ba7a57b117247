"""Teaches a small model shell tasks inside the built-in agent, with GRPO on the CPU. `npm run learn` runs it."""

import argparse
import json
import time
from pathlib import Path
from typing import Any

from curve import draw_curve
from rollcage.trl import Rollouts, dataset, reward
from shell_tasks import shell_tasks
from transformers import TrainerCallback, TrainerControl, TrainerState
from trl import GRPOConfig, GRPOTrainer

LEARNING_RATE = 2e-5


class TokenBudget(TrainerCallback):
    """The learning rate falls with the tokens that are spent, and the run ends at the update nearest the budget."""

    def __init__(self, rollouts: Rollouts, tokens: int) -> None:
        self._rollouts, self._tokens = rollouts, tokens

    def on_step_begin(self, *_: object, optimizer: Any, **__: object) -> None:
        for group in optimizer.param_groups:
            group["lr"] = LEARNING_RATE * (1 - self._spent())

    def on_step_end(self, _: object, state: TrainerState, control: TrainerControl, **__: object) -> None:
        if self._spent() * (1 + 0.5 / state.global_step) >= 1:
            control.should_training_stop = control.should_evaluate = True

    def _spent(self) -> float:
        return (self._rollouts.training_tokens or 0) / self._tokens


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a hub name or a folder")
    parser.add_argument("--steps", type=int, default=30, help="weight updates")
    parser.add_argument("--draw", action="store_true", help="update on 2 groups with a signal, and not on the next 4")
    parser.add_argument("--tokens", type=int, help="train until so many are sampled, on the tasks of --steps")
    parser.add_argument("--held-out", type=int, default=48, help="tasks to evaluate on, with two episodes each")
    parser.add_argument("--seed", type=int, default=0, help="for the training tasks and for sampling")
    parser.add_argument("--out", type=Path, default=Path(".rollcage/learn"), help="for the episodes and the curve")
    given = parser.parse_args()

    args = GRPOConfig(
        output_dir=str(given.out),
        seed=given.seed,
        use_cpu=True,
        bf16=False,
        model_init_kwargs={"dtype": "float32"},
        activation_checkpointing=False,
        max_steps=given.tokens or given.steps,
        learning_rate=LEARNING_RATE,
        num_generations=4,
        per_device_train_batch_size=4,
        gradient_accumulation_steps=2 if given.draw else 4,
        temperature=0.7,
        max_completion_length=32,
        eval_on_start=True,
        eval_strategy="steps",
        eval_steps=max(given.steps // 2, 1),
        num_generations_eval=2,
        per_device_eval_batch_size=32,
        logging_steps=1,
        disable_tqdm=True,
        save_strategy="no",
        report_to="none",
    )
    started = time.monotonic()
    tasks, tasks_file = shell_tasks(max(4 * given.steps, 12), given.seed, held_out=False), given.out / "tasks.jsonl"
    given.out.mkdir(parents=True, exist_ok=True)
    tasks_file.write_text("".join(f"{json.dumps(task)}\n" for task in tasks))
    with Rollouts(Path(__file__).with_name("recipe.yaml"), draw=given.draw, tasks=tasks_file) as rollouts:
        trainer = GRPOTrainer(
            given.model,
            reward,
            args,
            train_dataset=dataset(task["id"] for task in tasks),
            eval_dataset=dataset(shell_tasks(given.held_out, 0, held_out=True)),
            rollout_func=rollouts,
            callbacks=[TokenBudget(rollouts, given.tokens)] if given.tokens else [],
        )
        trainer.train()

    history = trainer.state.log_history
    result = {
        "model": given.model,
        "seed": given.seed,
        "minutes": round((time.monotonic() - started) / 60, 1),
        "sampled_tokens": rollouts.training_tokens,
        "logprob_gap": rollouts.logprob_gap and rollouts.logprob_gap._asdict(),
        # A step's episodes were sampled before its update.
        "train": {entry["step"] - 1: entry["reward"] for entry in history if "reward" in entry},
        "held_out": {entry["step"]: entry["eval_reward"] for entry in history if "eval_reward" in entry},
    }
    (given.out / "result.json").write_text(json.dumps(result, indent=2))
    draw_curve(result, given.out / "curve.png")
    print(json.dumps(result, indent=2), f"The curve and the episodes are in {given.out}", sep="\n")


if __name__ == "__main__":
    main()
