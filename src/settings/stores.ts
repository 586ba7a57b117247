// The settings that name a store, and those of the commands that read one.
import { z } from "zod";
import { count, listOf, numeric, repeated, setting, text, toggle } from "../../common/setting.js";
import { OUTCOMES } from "../../runner/task/outcome.js";
import { FORMAT_NAMES } from "../export/formats.js";

export const DEFAULT_STORE = ".rollcage";
const storeList = listOf(text).transform(([first = DEFAULT_STORE, ...more]): [string, ...string[]] => [first, ...more]);
const oneStore = storeList
  .refine((stores) => stores.length === 1, "this command takes one store")
  .transform(([store]) => store);
/** A list even where one store is taken, so that a second --store is refused, and does not replace the first. */
const folders = { list: true, path: "always", essential: true } as const;

export const STORE = {
  store: setting(oneStore, "DIR", `the folder that holds sessions and episodes (default: ${DEFAULT_STORE})`, folders),
};
export const STORES = {
  store: setting(
    storeList,
    "DIR",
    `the store to read, a runner's or a gateway's; can be repeated (default: ${DEFAULT_STORE})`,
    folders,
  ),
};

const reward = numeric(z.number("must be a finite number")).optional();
const run = repeated(text, "ID_OR_NAME", "only this run's episodes; can be repeated", { essential: true });
const purpose = setting(
  z.enum(["train", "eval", "all"]).optional(),
  "PURPOSE",
  "which episodes to take: train, eval or all (default: train, and the evaluation runs that --run names)",
);

export const FILTER = {
  episode: repeated(text, "ID", "only this episode or session; can be repeated"),
  task: repeated(text, "ID", "only this task's episodes; can be repeated"),
  run,
  outcome: repeated(z.enum(OUTCOMES), "OUTCOME", "only episodes with this outcome; can be repeated"),
  min_reward: setting(reward, "R", "only episodes with at least this reward"),
  max_reward: setting(reward, "R", "only episodes with at most this reward"),
  purpose,
  without_ledger: toggle(
    "include a runner's sessions although its store is not named; some can be attempts that were run again",
  ),
};

export const EXPORT = {
  format: setting(z.enum(FORMAT_NAMES).default("jsonl"), "FORMAT", `the format to write: ${FORMAT_NAMES.join(", ")}`),
  out: setting(text.optional(), "FILE", "where to write (default: standard output)", { path: "always" }),
  ...FILTER,
  logs: toggle("with jsonl: add each episode's logs, its diff and its agent's result"),
  per_turn: toggle("with sft: write a prompt and a completion for each reply"),
};

const { episode: _episode, ...LIST_FILTER } = FILTER;

export const SHOW = {
  attempt: setting(count.optional(), "N", "which attempt at the episode (default: the last)"),
  full: toggle("print long messages, logs and lists whole"),
  ...LIST_FILTER,
  purpose: { ...purpose, help: "which episodes to list: train, eval or all (default: all)" },
};

export const REPORT = {
  before: setting(
    text.optional(),
    "WHICH",
    "compare these episodes with --after: a weight version, a range such as 170..179, or a run's id or name",
  ),
  after: setting(text.optional(), "WHICH", "the other side of --before (default: search for where things changed)"),
  run,
  purpose,
  by_task: toggle("add a table with a line for each task"),
  group_by: setting(
    text.optional(),
    "KEY",
    "add a table with a line for each value of this key of the tasks' metadata",
  ),
  pass_at: setting(
    z.preprocess((value) => [value].flat(), z.array(numeric(z.int().min(1)))).default([]),
    "K",
    "give pass@K; can be repeated (default: 1, 2, 4 and so on, up to a group's size)",
    { list: true },
  ),
  json: toggle("print one JSON object"),
};

export const REGRADE = {
  run,
  write: toggle("store the new rewards; without it they are only shown", { essential: true }),
};

export const REPLAY = {
  turn: setting(numeric(z.int().min(0)).optional(), "K", "stop after K replies, once their tools have run", {
    essential: true,
  }),
  shell: toggle("open a shell in the sandbox where the replay stops, ends or diverges, in place of grading", {
    essential: true,
  }),
  allow_changes: toggle("replay the episode although its task or its agent has changed", { essential: true }),
};

const UNIT_MS: Readonly<Record<string, number>> = { s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };
const NOT_AN_AGE = "must be a number and one of s, m, h and d, such as 30d";
const ageMs = z
  .string(NOT_AN_AGE)
  .regex(/^\d{1,9}(\.\d+)?[smhd]$/, NOT_AN_AGE)
  .transform((age) => Number.parseFloat(age) * (UNIT_MS[age.slice(-1)] ?? Number.NaN));

/** Why something that was chosen stays, unless `--also` names that reason. */
export const GUARDS = ["open", "unacknowledged", "partial"] as const;
export type Guard = (typeof GUARDS)[number];

export const PRUNE = {
  older_than: setting(
    ageMs.optional(),
    "AGE",
    "only groups and sessions that have not changed for this long, such as 12h or 30d",
  ),
  run,
  also: repeated(
    z.enum(GUARDS),
    "KIND",
    "also take what is otherwise kept: open (never ended), unacknowledged (no trainer has finished with it) or partial (partly in a store that is not named); can be repeated",
  ),
  delete: toggle("delete what is selected; without this it is only listed"),
};
