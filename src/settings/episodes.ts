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
    exclude: repeated(
      text,
      "FILE",
      "a file with the ids of tasks to leave out, one a line, or as check writes it; can be repeated",
      {
        path: "always",
      },
    ),
    setup_timeout: setting(
      seconds.default(600),
      "SECONDS",
      "the time limit for writing a task's files and running its setup",
    ),
  }),
  ...topic("Tasks that are questions and answers", {
    prompt_column: setting(
      text.optional(),
      "COLUMN",
      "the column or dotted path that holds the question, as text or a list of messages (default: question, prompt or problem)",
    ),
    prompt_template: setting(
      template.optional(),
      "TEXT",
      "a prompt made of a row's columns, in place of --prompt-column, as in 'Solve: {{problem}}'",
    ),
    answer_column: setting(
      text.optional(),
      "COLUMN",
      "the column that holds the answer, or a list of answers that are all right (default: answer, or a boxed solution)",
    ),
    id_column: setting(
      text.optional(),
      "COLUMN",
      "the column that holds the task's id (default: id, or a digest of the question)",
    ),
    question_grader: setting(
      z.enum(["answer", "module", "judge"]).optional(),
      "KIND",
      "what grades a question: answer, module or judge (default: a Python --grader-module or a --judge-url given without NAME=, or else answer)",
    ),
    answer_match: setting(
      z.enum(MATCH_RULES).optional(),
      "RULE",
      `how a reply is compared with a row's answer: ${MATCH_RULES.join(", ")} (default: numeric for a number, or else math)`,
    ),
    answer_extract: setting(
      patternSchema.optional(),
      "REGEX",
      "a regular expression that finds the answer in a reply, in place of \\boxed{} and the other usual marks",
    ),
    answer_tolerance: setting(
      numeric(z.number().nonnegative()).optional(),
      "X",
      "the largest absolute error that a right numeric answer can have (default: 0)",
    ),
    answer_ignore_case: toggle("compare answers without regard to case"),
  }),
};

export const AGENT = topic("The agent and its tools", {
  agent: setting(
    text.optional(),
    "PRESET",
    `the agent to run: builtin, ${bundledPresets().join(", ")}, or your own preset's YAML file (default: builtin)`,
    { path: "if-yaml", essential: true },
  ),
  agent_source: setting(
    text.optional(),
    "DIR",
    "the folder with the agent's source, for a preset that installs from source",
    {
      path: "always",
    },
  ),
  agent_command: setting(
    text.optional(),
    "CMD",
    "a shell command that starts any other agent in the sandbox. Its standard input is base64 of JSON with the prompt as task, and the model's URL as gateway_url, which is also in OPENAI_BASE_URL. The file that ROLLCAGE_PROMPT_FILE names has the prompt as text",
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
    "a tool to offer in tasks that list no tools: bash, editor, python, finish, search or fetch; can be repeated",
  ),
  search: setting(
    text.optional(),
    "URL_OR_PATH",
    "what the search tool searches: a SearXNG server's URL, or a file or folder of documents",
    { path: "if-present" },
  ),
  fetch_allow: repeated(
    text,
    "HOST",
    "what the fetch tool can reach: a host, *.domain, *, an address or a range, with or without :port; can be repeated",
  ),
});

export const LIMITS = topic("An episode's limits", {
  max_turns: setting(count.default(100), "N", "the most model calls that get a reply in one episode"),
  token_budget: setting(
    count.optional(),
    "N",
    "the most tokens sampled in one episode, over all its calls (default: no limit)",
  ),
  agent_timeout: setting(
    seconds.default(3600),
    "SECONDS",
    "the agent's time limit, not counting its waits for the model",
  ),
});

export const GRADING = topic("Grading", {
  fresh_grading: toggle("copy the agent's changes to a new sandbox, and grade them there"),
  max_diff_mb: setting(
    numeric(z.number().min(0).max(64)).default(16),
    "MB",
    "the largest diff that is stored with an episode, up to 64; 0 stores none",
  ),
  // Addresses are checked where they are opened, since a fault found here would be printed with its query.
  verifier_url: repeated(
    text,
    "[NAME=]URL",
    "the server that grades tasks with an http grader; repeat it with NAME= for several",
  ),
  grader_module: repeated(
    text,
    "[NAME=]FILE",
    "the Python or JavaScript file, or FILE.py:FUNCTION, that grades tasks with a module grader; repeat it with NAME= for several",
    { path: "module" },
  ),
  judge_url: repeated(
    text,
    "[NAME=]URL",
    "the OpenAI-compatible API of a judge model, as in http://localhost:8000/v1; repeat it with NAME= for several",
  ),
  judge_model: repeated(
    text,
    "[NAME=]MODEL",
    "the model to ask at --judge-url; repeat it with NAME= if the judges differ",
  ),
  judge_rubric: setting(text.optional(), "FILE", "a text file with the judge's rubric, for tasks that have none", {
    path: "always",
  }),
  resources_server: repeated(
    text,
    "[NAME=]URL",
    "a NeMo Gym resources server; repeat it with a row's agent_ref.name as NAME= for several",
  ),
  log_parsers: setting(
    text.optional(),
    "DIR",
    "a checkout of SWE-rebench-V2, for rows that need its parsers of test logs",
    {
      path: "always",
    },
  ),
  grader_env: repeated(
    text,
    "NAME",
    "an environment variable of this machine that reward_file graders may read; can be repeated",
  ),
});

export const SCHEDULING = topic("Scheduling", {
  n: setting(smallCount.default(1), "N", "the number of episodes for each task, which is the size of a group", {
    essential: true,
  }),
  limit: setting(count.optional(), "N", "run only the first N tasks", { essential: true }),
  name: setting(
    text.optional(),
    "NAME",
    "the run's name; a new name starts a new run in the same store, instead of resuming",
  ),
  retries: setting(
    numeric(z.int().min(0)).default(2),
    "N",
    "how often an episode is tried again after an infrastructure failure, and a stale group is run again",
  ),
  replay: setting(
    z.boolean().default(true),
    null,
    "on a retry, replay the lost attempt's replies and sample only the rest; --no-replay starts from the beginning",
  ),
  concurrency: setting(smallCount.default(8), "N", "the most agents that run at once", { essential: true }),
  setup_concurrency: setting(
    smallCount.default(4),
    "N",
    "the most sandboxes that are being set up, or waiting for an agent, at once",
  ),
  grading_concurrency: setting(smallCount.default(4), "N", "the most graders that run at once"),
});

export const PURPOSE = topic("Scheduling", {
  purpose: setting(
    z.enum(["train", "eval"]).default("train"),
    "PURPOSE",
    "what the episodes are for: train, or eval for a run of its own whose episodes are kept out of training data",
    { essential: true },
  ),
});

export const FORK = topic("Scheduling", {
  fork: repeated(
    z.string().regex(/.:(0|[1-9]\d{0,8})$/, "must be an episode's id, a colon and a number of replies"),
    "EPISODE_ID:K",
    "instead of the tasks, run -n episodes that replay the first K replies of a stored one and sample from there; can be repeated",
  ),
});

export const SHELL = {
  task: setting(text.optional(), "ID", "the task whose sandbox to open, if --tasks has several", { essential: true }),
};

export const TASK_CHECK = topic("Checking tasks", {
  only_tasks: toggle("check the tasks, even if a model or an agent is set", { essential: true }),
  repeats: setting(
    smallCount.default(3),
    "N",
    "how many times each task is graded with its solution, and with no change",
  ),
  bad_tasks: setting(text.default("bad-tasks.jsonl"), "FILE", "where to list the bad tasks, for --exclude", {
    path: "always",
    essential: true,
  }),
});
