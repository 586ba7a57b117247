import { z } from "zod";
import { listOf, numeric, setting, text } from "../../common/setting.js";
import type { Outcome } from "../../runner/task/outcome.js";

const FORMATS = ["jsonl", "parquet", "sft", "atif"] as const;
export type FormatName = (typeof FORMATS)[number];

/** A record, so that an outcome that is missing here fails to compile. */
const OUTCOMES = Object.keys({
  completed: true,
  agent_failed: true,
  agent_timeout: true,
  budget_exhausted: true,
  transfer_failed: true,
  setup_failed: true,
  sandbox_lost: true,
  engine_failed: true,
  gateway_failed: true,
  runner_lost: true,
  grader_failed: true,
  tool_failed: true,
  cancelled: true,
} satisfies Record<Outcome, true>);

const reward = numeric(z.number("must be a finite number")).optional();

export const EXPORT = {
  format: setting(z.enum(FORMATS).default("jsonl"), "FORMAT", FORMATS.join(", ")),
  out: setting(text.optional(), "FILE", "where to write (default: standard output)", { path: "always" }),
  run: setting(listOf(text), "ID_OR_NAME", "only this run's episodes; can be repeated", { list: true }),
  outcome: setting(listOf(z.enum(OUTCOMES)), "OUTCOME", "only episodes that ended so; can be repeated", { list: true }),
  min_reward: setting(reward, "R", "only episodes with at least this reward"),
  max_reward: setting(reward, "R", "only episodes with at most this reward"),
  purpose: setting(
    z.enum(["train", "eval", "all"]).optional(),
    "PURPOSE",
    "train, eval or all (default: train, and the evaluation runs that --run names)",
  ),
  logs: setting(
    z.boolean().default(false),
    null,
    "with jsonl: add each episode's logs, its diff and its agent's result",
  ),
  per_turn: setting(z.boolean().default(false), null, "with sft: write a prompt and a completion for each reply"),
};
