// The vocabulary of health figures. Like `figures.ts`, this file loads nothing of Node's, so a page can use it.
import type { Sampling, Version } from "../../common/api.js";
import type { SessionSummary } from "../../common/session-summary.js";

export type StageMs = Readonly<Partial<Record<"setup" | "agent" | "grading", number>>>;

/** What episodes share until someone changes a setting. Null means unknown. Equal set-ups are one object. */
export interface Setup {
  readonly model: string | null;
  /** The hash of the model's name, tokenizer and template together. */
  readonly fingerprint: string | null;
  /** The hash of the chat template, its arguments and the settings that shape a prompt. */
  readonly template: string | null;
  readonly agent: string | null;
  /** The hash of the run's verifiers: grader modules, URLs and `--fresh-grading`. */
  readonly verifiers: string | null;
  readonly sampling: Sampling | null;
  readonly limits: { readonly turns: number | null; readonly tokens: number | null } | null;
  readonly logprobsMode: string | null;
}

/** One attempt at an episode, or a session that no runner of these stores opened. */
export interface EpisodeFacts {
  /** Unique among the stores, and the same at every reading. */
  readonly key: string;
  readonly episodeId: string | null;
  readonly attempt: number | null;
  readonly sessionId: string | null;
  /** For a session with no runner, these two come from its metadata's `task_id` and `group_id`. */
  readonly taskId: string | null;
  readonly groupId: string | null;
  readonly runId: string | null;
  readonly purpose: "train" | "eval";
  /** The stores that hold its ledger and its session, as they were named. */
  readonly ledgerFolder: string | null;
  readonly sessionFolder: string | null;
  /** A later attempt at the same episode has begun. */
  readonly replaced: boolean;
  /** Null while it runs. A session with no runner is `finalized`, or has the code of a call that was lost. */
  readonly outcome: string | null;
  readonly reward: number | null;
  /** The start of the outcome's explanation. */
  readonly detail: string | null;
  /** Unix milliseconds. */
  readonly startedAt: number;
  readonly endedAt: number | null;
  readonly stageMs: StageMs;
  readonly rows: number;
  /** The weight version that it counts under. One that failed with none recorded gets that of its run's previous attempt. */
  readonly version: Version | null;
  /** Null until its session is finalized, and when none of the stores holds that. */
  readonly calls: SessionSummary | null;
  readonly setup: Setup;
  /** Hashes of the task's own grader, and of its prompt, files and setup. Null before grading. */
  readonly grader: string | null;
  readonly task: string | null;
}

export interface RunFacts {
  readonly id: string;
  readonly name: string | null;
  readonly purpose: "train" | "eval";
  readonly settings: Readonly<Record<string, unknown>>;
}

const GATEWAY_FAULTS = ["engine_failed", "gateway_failed"];

/** It ended through no doing of the policy's or the user's. */
export function isFailure({ outcome, reward, episodeId }: EpisodeFacts): boolean {
  if (outcome === null || outcome === "cancelled") return false;
  return episodeId === null ? GATEWAY_FAULTS.includes(outcome) : reward === null;
}
