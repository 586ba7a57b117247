"""Teaches a small model shell tasks inside the built-in agent, with GRPO on the CPU. `npm run learn` runs it."""

import argparse
import json
import time
from pathlib import Path

from curve import draw_curve
from rollcage.trl import Rollouts, dataset, reward
from shell_tasks import shell_tasks
from trl import GRPOConfig, GRPOTrainer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a hub name or a folder")
    parser.add_argument("--steps", type=int, default=30, help="weight updates")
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
        max_steps=given.steps,
        learning_rate=2e-5,
        num_generations=4,
        per_device_train_batch_size=4,
        gradient_accumulation_steps=4,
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
    with Rollouts(Path(__file__).with_name("recipe.yaml")) as rollouts:
        trainer = GRPOTrainer(
            given.model,
            reward,
            args,
            train_dataset=dataset(shell_tasks(max(4 * given.steps, 12), given.seed, held_out=False)),
            eval_dataset=dataset(shell_tasks(given.held_out, 0, held_out=True)),
            rollout_func=rollouts,
        )
        trainer.train()

    history = trainer.state.log_history
    result = {
        "model": given.model,
        "seed": given.seed,
        "minutes": round((time.monotonic() - started) / 60, 1),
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
