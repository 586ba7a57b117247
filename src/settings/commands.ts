// Which settings each command takes, in the order of its help.
import type { Settings, ValuesOf } from "../../common/setting.js";
import { SANDBOX_SETTINGS } from "../../runner/sandbox/index.js";
import { AGENT, FORK, GRADING, LIMITS, PURPOSE, SCHEDULING, SHELL, TASK_CHECK, TASKS } from "./episodes.js";
import { EVAL_SAMPLING, MODEL, SAMPLING, SHARDS } from "./model.js";
import { OPERATIONS, SERVE, SERVICE, VIEW } from "./server.js";
import { EXPORT, PRUNE, REGRADE, REPLAY, REPORT, SHOW, STORE, STORES } from "./stores.js";

const { limit, concurrency, setup_concurrency, grading_concurrency } = SCHEDULING;

/** What it takes to set a task up and to grade it, with or without a model. */
const RUNNER = { ...TASKS, ...AGENT, ...GRADING, ...SANDBOX_SETTINGS };
const EPISODE = { ...TASKS, ...AGENT, ...MODEL, ...SAMPLING, ...LIMITS, ...RUNNER, ...SHARDS };
const RUN = { ...EPISODE, ...SCHEDULING, ...OPERATIONS, ...STORE };

export const COMMANDS = {
  run: { ...RUN, ...PURPOSE, ...FORK, ...EVAL_SAMPLING },
  check: { ...EPISODE, ...TASK_CHECK, limit, grading_concurrency, ...STORE },
  regrade: { ...RUNNER, ...REGRADE, grading_concurrency, ...STORES },
  replay: {
    ...REPLAY,
    ...RUNNER,
    agent_timeout: LIMITS.agent_timeout,
    context_length: MODEL.context_length,
    ...STORES,
  },
  shell: {
    ...SHELL,
    ...RUNNER,
    max_turns: LIMITS.max_turns,
    max_tokens: SAMPLING.max_tokens,
    context_length: MODEL.context_length,
    store: { ...STORE.store, help: "a store to hide from the sandbox, as a run hides its own" },
  },
  prepare: RUN,
  sidecar: { agent: AGENT.agent, agent_source: AGENT.agent_source },
  serve: { ...SERVE, ...RUN, limit: { ...limit, essential: false }, ...EVAL_SAMPLING },
  runner: {
    ...SERVICE,
    ...RUNNER,
    agent_timeout: LIMITS.agent_timeout,
    ...{ limit: { ...limit, essential: false }, concurrency, setup_concurrency, grading_concurrency },
    ...OPERATIONS,
    store: {
      ...STORE.store,
      essential: false,
      topic: SERVICE.service.topic,
      help: "the service's store, if it is on this machine: the admin key is read from it, and it is hidden from sandboxes",
    },
  },
  export: { ...EXPORT, ...STORES },
  show: { ...SHOW, ...STORES },
  audit: STORES,
  prune: { ...PRUNE, ...STORES },
  view: { ...STORES, ...VIEW },
  report: { ...REPORT, ...STORES },
  reap: { ...SANDBOX_SETTINGS, ...STORE },
};

/** One recipe can serve every command, so each of them accepts all keys. */
export const ALL_SETTINGS: Settings = {
  ...COMMANDS.serve,
  ...SERVICE,
  ...FORK,
  ...PRUNE,
  ...SHOW,
  ...EXPORT,
  ...REPORT,
  ...TASK_CHECK,
  ...REGRADE,
  ...REPLAY,
  ...STORES,
};

export type Config<Name extends keyof typeof COMMANDS> = ValuesOf<(typeof COMMANDS)[Name]>;
/** What `run` and `serve` share. */
export type RunConfig = ValuesOf<typeof RUN>;
export type ModelConfig = ValuesOf<typeof MODEL & typeof STORE>;
export type RunnerConfig = ValuesOf<typeof RUNNER & typeof STORE>;
export type EpisodeConfig = ValuesOf<typeof EPISODE & typeof STORE>;
