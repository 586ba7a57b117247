// Every setting, once. Each is both a flag (--max-turns) and a recipe key (max_turns).
import { z } from "zod";
import { LOGPROBS_MODES, samplingFields } from "../../common/api.js";
import { httpUrlSchema } from "../../common/http/url.js";
import type { ValuesOf } from "../../common/setting.js";
import {
  count,
  jsonObject,
  listOf,
  numeric,
  type Setting,
  seconds,
  setting,
  smallCount,
  text,
} from "../../common/setting.js";
import { ENGINE_KINDS } from "../../gateway/engines/kinds.js";
import { bundledPresets } from "../../runner/agents/load-preset.js";
import { SANDBOX_SETTINGS } from "../../runner/sandbox/kinds.js";
import { EXPORT } from "./export-settings.js";
import { OPERATION_SETTINGS } from "./operation-settings.js";
import { PRUNE } from "./prune-settings.js";
import { REPORT } from "./report-settings.js";
import { TASK_SETTINGS } from "./task-settings.js";
import { TOOL_SETTINGS } from "./tool-settings.js";
import { VERIFIER_SETTINGS } from "./verifier-settings.js";

export const DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct";

const DEFAULT_STORE = ".rollcage";
const storeList = listOf(text).transform(([first = DEFAULT_STORE, ...more]): [string, ...string[]] => [first, ...more]);
const oneStore = storeList
  .refine((stores) => stores.length === 1, "this command takes one store")
  .transform(([store]) => store);

/** A list here too, so that a second --store is refused, and does not replace the first. */
const STORE = {
  store: setting(oneStore, "DIR", "the folder that holds sessions and episodes", {
    list: true,
    path: "always",
  }),
};

const STORES = {
  store: setting(storeList, "DIR", `a runner's or a gateway's store; can be repeated (default: ${DEFAULT_STORE})`, {
    list: true,
    path: "always",
  }),
};

export const MODEL = {
  model: setting(
    text.optional(),
    "NAME_OR_DIR",
    `a hub name or a folder (default with no --engine: ${DEFAULT_MODEL})`,
    { path: "if-present" },
  ),
  family: setting(
    text.optional(),
    "NAME",
    "how the model writes reasoning and tool calls (default: from its template)",
  ),
  chat_template: setting(text.optional(), "FILE", "a Jinja template, in place of the model's own", { path: "always" }),
  template_args: setting(
    jsonObject.optional(),
    "JSON",
    `arguments for the template, such as {"enable_thinking": false}`,
  ),
  context_length: setting(count.optional(), "N", "the context window (default: the engine's, or the model's)"),
  engine: setting(
    listOf(httpUrlSchema),
    "URL",
    "an inference server; repeat it for replicas (default: the embedded engine, on the CPU)",
    { list: true },
  ),
  engine_kind: setting(
    z.enum([...ENGINE_KINDS, "openai"]).default("vllm"),
    "KIND",
    `the server's API: ${ENGINE_KINDS.join(", ")}, or openai for a hosted one with no tokens`,
  ),
  engine_model: setting(
    text.optional(),
    "NAME",
    "the name that the server serves the model under (default: its first)",
  ),
  engine_timeout: setting(seconds.default(1200), "SECONDS", "the longest silence from the server"),
  logprobs_mode: setting(
    z.enum(LOGPROBS_MODES).default("unknown"),
    "MODE",
    "the server's --logprobs-mode, to record with each row",
  ),
  prefix_cache: setting(
    z.enum(["salted", "flushed"]).default("salted"),
    "RULE",
    "salted: each weight update gets a new cache salt; flushed: your trainer empties the cache, so none is sent",
  ),
  reasoning_history: setting(
    z.enum(["keep", "template"]).default("keep"),
    "RULE",
    "keep earlier reasoning in the context, or follow the template",
  ),
  special_tokens: setting(
    z.enum(["text", "parse"]).default("text"),
    "RULE",
    "encode a special token spelled in a message as text, or parse it",
  ),
};

const portFrom = (fallback: number): Setting<number> =>
  setting(numeric(z.int().min(0).max(65535)).default(fallback), "N", "the port to listen on");

const SERVE = {
  host: setting(text.default("127.0.0.1"), "HOST", "the address to listen on"),
  port: portFrom(8400),
  gateway_only: setting(z.boolean().default(false), null, "accept no work, even if the recipe has tasks or an agent"),
  until_eof: setting(z.boolean().default(false), null, "stop when standard input ends, as when a parent process dies"),
  max_pending: setting(count.default(1024), "N", "groups that are submitted and not yet received; more must wait"),
  max_staleness: setting(
    numeric(z.int().min(0)).optional(),
    "N",
    "weight updates between an episode's oldest token and its delivery (default: no limit)",
  ),
  eval_temperature: setting(numeric(samplingFields.temperature).optional(), "T", "--temperature for evaluation groups"),
  eval_top_p: setting(numeric(samplingFields.top_p).optional(), "P", "--top-p for evaluation groups"),
  eval_top_k: setting(numeric(samplingFields.top_k).optional(), "K", "--top-k for evaluation groups"),
  eval_max_tokens: setting(numeric(samplingFields.max_tokens).optional(), "N", "--max-tokens for evaluation groups"),
};

const VIEW = {
  host: { ...SERVE.host, help: "the address to listen on" },
  port: portFrom(8410),
  model: {
    ...MODEL.model,
    help: "the tokenizer that spells tokens (default: each session's, if it is on this machine)",
  },
};

const AGENT = {
  agent: setting(
    text.optional(),
    "PRESET",
    `builtin (the default), ${bundledPresets().join(", ")}, or a preset's YAML file`,
    { path: "if-yaml" },
  ),
  agent_source: setting(text.optional(), "DIR", "the agent's checkout, for a preset that has no package", {
    path: "always",
  }),
};

const GROUPS = {
  n: setting(smallCount.default(1), "N", "episodes for each task"),
  limit: setting(count.optional(), "N", "run only the first N tasks"),
  name: setting(text.optional(), "NAME", "a new name starts a new run in the same store, instead of resuming"),
  retries: setting(
    numeric(z.int().min(0)).default(2),
    "N",
    "further attempts after an infrastructure failure, and runs of a stale group",
  ),
  concurrency: setting(smallCount.default(8), "N", "agents running at once"),
  setup_concurrency: setting(smallCount.default(4), "N", "sandboxes being set up, or ready and waiting"),
  grading_concurrency: setting(smallCount.default(4), "N", "graders running at once"),
};

/** What it takes to set a task up and to grade it, with or without a model. */
const SANDBOXING = {
  ...TASK_SETTINGS,
  ...AGENT,
  agent_command: setting(text.optional(), "CMD", "shell text that starts any other agent in the sandbox"),
  setup_timeout: setting(seconds.default(600), "SECONDS", "the time for a task's files and setup"),
  fresh_grading: setting(
    z.boolean().default(false),
    null,
    "grade the agent's changes in a sandbox that it never entered",
  ),
  max_diff_mb: setting(
    numeric(z.number().min(0).max(64)).default(16),
    "MB",
    "the most changes that are kept of an episode; 0 keeps none",
  ),
  ...TOOL_SETTINGS,
  ...VERIFIER_SETTINGS,
  ...SANDBOX_SETTINGS,
};

const TASK_CHECK = {
  only_tasks: setting(z.boolean().default(false), null, "check the tasks, even if a model or an agent is set"),
  repeats: setting(smallCount.default(3), "N", "how often each task's solution, and doing nothing, is tried"),
  bad_tasks: setting(text.default("bad-tasks.jsonl"), "FILE", "where to list the bad tasks, for --exclude", {
    path: "always",
  }),
  limit: GROUPS.limit,
  grading_concurrency: GROUPS.grading_concurrency,
};

const REGRADE = {
  run: EXPORT.run,
  write: setting(z.boolean().default(false), null, "store the new rewards; without it they are only shown"),
  grading_concurrency: GROUPS.grading_concurrency,
};

const EPISODE = {
  ...SANDBOXING,
  gateway: setting(listOf(httpUrlSchema), "URL", "a running gateway, in place of the model's flags; can be repeated", {
    list: true,
  }),
  gateway_timeout: setting(
    seconds.default(30),
    "SECONDS",
    "how long episodes wait for a --gateway that is down, or has missed a weight update",
  ),
  temperature: setting(numeric(samplingFields.temperature).default(1), "T", "sampling temperature"),
  top_p: setting(numeric(samplingFields.top_p).default(1), "P", "nucleus sampling"),
  top_k: setting(numeric(samplingFields.top_k).default(-1), "K", "top-k sampling; -1 is off"),
  max_tokens: setting(
    numeric(samplingFields.max_tokens).optional(),
    "N",
    "sampled tokens in one call (default: the room left)",
  ),
  max_turns: setting(count.default(100), "N", "model calls in one episode"),
  token_budget: setting(count.optional(), "N", "sampled tokens in one episode"),
  train_auxiliary: setting(z.boolean().default(false), null, "give rows to the calls that the preset labels auxiliary"),
  agent_timeout: setting(seconds.default(3600), "SECONDS", "the agent's own time, not counting waits for the model"),
};

export const COMMANDS = {
  run: { ...OPERATION_SETTINGS, ...EPISODE, ...GROUPS, ...MODEL, ...STORE },
  check: { ...EPISODE, ...TASK_CHECK, ...MODEL, ...STORE },
  regrade: { ...SANDBOXING, ...REGRADE, ...STORES },
  sidecar: AGENT,
  serve: { ...SERVE, ...OPERATION_SETTINGS, ...EPISODE, ...GROUPS, ...MODEL, ...STORE },
  export: { ...EXPORT, ...STORES },
  audit: STORES,
  prune: { ...PRUNE, ...STORES },
  view: { ...STORES, ...VIEW },
  report: { ...REPORT, ...STORES },
  reap: { ...SANDBOX_SETTINGS, ...STORE },
};

/** One recipe can serve every command, so each of them accepts all keys. */
export const ALL_SETTINGS: Readonly<Record<string, Setting>> = {
  ...COMMANDS.run,
  ...SERVE,
  ...PRUNE,
  ...EXPORT,
  ...REPORT,
  ...TASK_CHECK,
  ...REGRADE,
  ...STORES,
};

export type ModelConfig = ValuesOf<typeof MODEL & typeof STORE>;
export type SandboxingConfig = ValuesOf<typeof SANDBOXING & typeof STORE>;
export type EpisodeConfig = ValuesOf<typeof EPISODE> & ModelConfig;
export type Config<Name extends keyof typeof COMMANDS> = ValuesOf<(typeof COMMANDS)[Name]>;

export const flagOf = (key: string): string => (key.length === 1 ? `-${key}` : `--${key.replaceAll("_", "-")}`);
