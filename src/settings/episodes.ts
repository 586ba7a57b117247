// The settings of what is run: the tasks, the agent, its limits, the graders and the pace.
import { z } from "zod";
import { count, numeric, repeated, seconds, setting, smallCount, text, toggle, topic } from "../../common/setting.js";
import { bundledPresets } from "../../runner/agents/load-preset.js";
import { patternSchema } from "../../runner/graders/kinds/answer/patterns.js";
import { MATCH_RULES } from "../../runner/graders/kinds/answer.js";
import { columnsOf } from "../../runner/loaders/questions/mapping.js";

const template = text.refine((given) => columnsOf(given).length > 0, "must name a column, as in {{question}}");

export const TASKS = {
  ...topic("Tasks", {
    tasks: setting(
      text.optional(),
      "PATH",
      'the tasks: a JSONL, JSON, Parquet, YAML or CSV file, or a folder. A line of JSONL is like {"id": "a", "prompt": "Make a file done.", "grader": {"kind": "command", "command": "test -f done"}}',
      {
        path: "always",
        essential: true,
      },
    ),
    exclude: repeated(text, "FILE", "ids of tasks to leave out, as check --tasks writes them; can be repeated", {
      path: "always",
    }),
    setup_timeout: setting(seconds.default(600), "SECONDS", "the time for a task's files and setup"),
  }),
  ...topic("Tasks that are questions and answers", {
    prompt_column: setting(
      text.optional(),
      "COLUMN",
      "where a row has its question (default: question, prompt or problem)",
    ),
    prompt_template: setting(
      template.optional(),
      "TEXT",
      "a prompt made of a row's columns, as in 'Solve: {{problem}}'",
    ),
    answer_column: setting(
      text.optional(),
      "COLUMN",
      "where a row has its answer (default: answer, or a boxed solution)",
    ),
    id_column: setting(text.optional(), "COLUMN", "where a question has its id (default: id, or a digest of its text)"),
    question_grader: setting(
      z.enum(["answer", "module", "judge"]).optional(),
      "KIND",
      "what grades a question: answer, module or judge (default: a Python function or a judge that has no name, or else answer)",
    ),
    answer_match: setting(
      z.enum(MATCH_RULES).optional(),
      "RULE",
      `how a reply is compared with a row's answer: ${MATCH_RULES.join(", ")} (default: numeric for a number, or else math)`,
    ),
    answer_extract: setting(
      patternSchema.optional(),
      "REGEX",
      "finds the answer in a reply, in place of the usual marks",
    ),
    answer_tolerance: setting(numeric(z.number().nonnegative()).optional(), "X", "how far off a numeric answer can be"),
    answer_ignore_case: toggle("compare answers without regard to case"),
  }),
};

export const AGENT = topic("The agent and its tools", {
  agent: setting(
    text.optional(),
    "PRESET",
    `builtin (the default), ${bundledPresets().join(", ")}, or a preset's YAML file`,
    { path: "if-yaml", essential: true },
  ),
  agent_source: setting(text.optional(), "DIR", "the agent's checkout, for a preset that has no package", {
    path: "always",
  }),
  agent_command: setting(
    text.optional(),
    "CMD",
    "shell text that starts any other agent in the sandbox. Its standard input is base64 of JSON with the prompt as task, and the model's URL as gateway_url, which is also in OPENAI_BASE_URL. The file that ROLLCAGE_PROMPT_FILE names has the prompt as text",
    {
      essential: true,
    },
  ),
  allow_unread_tools: toggle(
    "go on when the agent offers tools that the model cannot call, for an agent that reads calls from the text itself",
  ),
  tool: repeated(
    text,
    "NAME",
    "a tool for tasks that name none: bash, editor, python, finish, search or fetch; can be repeated",
  ),
  search: setting(
    text.optional(),
    "URL_OR_PATH",
    "what the search tool searches: a SearXNG server, or a local corpus",
    { path: "if-present" },
  ),
  fetch_allow: repeated(
    text,
    "HOST",
    "what the fetch tool can reach: a host, *.domain, *, an address or a range, with or without :port; can be repeated",
  ),
});

export const LIMITS = topic("An episode's limits", {
  max_turns: setting(count.default(100), "N", "model calls in one episode"),
  token_budget: setting(count.optional(), "N", "sampled tokens in one episode"),
  agent_timeout: setting(seconds.default(3600), "SECONDS", "the agent's own time, not counting waits for the model"),
});

export const GRADING = topic("Grading", {
  fresh_grading: toggle("grade the agent's changes in a sandbox that it never entered"),
  max_diff_mb: setting(
    numeric(z.number().min(0).max(64)).default(16),
    "MB",
    "the most changes that are kept of an episode; 0 keeps none",
  ),
  // Addresses are checked where they are opened, since a fault found here would be printed with its query.
  verifier_url: repeated(text, "[NAME=]URL", "the server of http graders; repeat it with names for several"),
  grader_module: repeated(
    text,
    "[NAME=]FILE",
    "the Python or JavaScript file of module graders, or FILE.py:FUNCTION; repeat it with names",
    {
      path: "if-present",
    },
  ),
  judge_url: repeated(
    text,
    "[NAME=]URL",
    "a judge's OpenAI-compatible API, as in http://localhost:8000/v1; repeat it with names",
  ),
  judge_model: repeated(text, "[NAME=]MODEL", "the judge's model"),
  judge_rubric: setting(text.optional(), "FILE", "the judge's rubric, for tasks that have none", { path: "always" }),
  resources_server: repeated(text, "[NAME=]URL", "NeMo Gym's resources server; NAME is a row's agent_ref.name"),
  log_parsers: setting(text.optional(), "DIR", "a checkout of SWE-rebench-V2, for rows that need its own parsers", {
    path: "always",
  }),
  grader_env: repeated(text, "NAME", "a variable of this machine's that reward_file graders may ask for"),
});

export const SCHEDULING = topic("Scheduling", {
  n: setting(smallCount.default(1), "N", "episodes for each task", { essential: true }),
  limit: setting(count.optional(), "N", "run only the first N tasks", { essential: true }),
  name: setting(text.optional(), "NAME", "a new name starts a new run in the same store, instead of resuming"),
  retries: setting(
    numeric(z.int().min(0)).default(2),
    "N",
    "further attempts after an infrastructure failure, and runs of a stale group",
  ),
  replay: setting(
    z.boolean().default(true),
    null,
    "a further attempt replays the lost one's replies, and samples only the rest; --no-replay starts it afresh",
  ),
  concurrency: setting(smallCount.default(8), "N", "agents running at once", { essential: true }),
  setup_concurrency: setting(smallCount.default(4), "N", "sandboxes being set up, or ready and waiting"),
  grading_concurrency: setting(smallCount.default(4), "N", "graders running at once"),
});

export const FORK = topic("Scheduling", {
  fork: repeated(
    z.string().regex(/.:(0|[1-9]\d{0,8})$/, "must be an episode's id, a colon and a number of replies"),
    "EPISODE_ID:K",
    "in place of the tasks, run -n episodes that replay the first K replies of a stored one, and sample from there",
  ),
});

export const TASK_CHECK = topic("Checking tasks", {
  only_tasks: toggle("check the tasks, even if a model or an agent is set", { essential: true }),
  repeats: setting(smallCount.default(3), "N", "how often each task's solution, and doing nothing, is tried"),
  bad_tasks: setting(text.default("bad-tasks.jsonl"), "FILE", "where to list the bad tasks, for --exclude", {
    path: "always",
    essential: true,
  }),
});
