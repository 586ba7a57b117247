import type { CallRule } from "../../common/api.js";
import { quoted } from "../../common/escape.js";
import type { Sandbox } from "../sandbox/sandbox.js";
import { messagesOf, type Prompted, promptText } from "../task/prompt.js";
import { MCP_ROUTE } from "../tools/mcp.js";
import type { EpisodeTools } from "../tools/toolbox.js";

/** What an agent should be told of the model behind its URL. */
export interface ModelInfo {
  readonly contextLength: number;
  /** The session's limit for one reply, if it has one. */
  readonly maxTokens: number | null;
  readonly supportsTools: boolean;
}

export interface LaunchContext extends Prompted {
  readonly tools: EpisodeTools;
  /** The tunnel's address in the sandbox, with no path. */
  readonly origin: string;
  readonly stepLimit: number;
  readonly model: ModelInfo;
  readonly sandbox: Pick<Sandbox, "sidecar">;
}

export interface Launch {
  readonly script: string;
  readonly stdin: string;
  readonly env: Readonly<Record<string, string>>;
  /** A relative path is in the home folder. */
  readonly files: Readonly<Record<string, string>>;
}

export interface Agent {
  readonly name: string;
  /** Changes whenever the agent would behave differently, and so starts a new run. */
  readonly identity: unknown;
  readonly callRules: readonly CallRule[];
  /** One process makes all its model calls, so those of any other are refused. */
  readonly isSingleProcess?: boolean;
  /** It acts only through tool calls. */
  readonly needsTools?: boolean;
  /** It learns of host tools only by listing them over MCP. */
  readonly listsTools?: boolean;
  launch(context: LaunchContext): Launch;
}

const KEY = "rollcage";
/** Vercel's AI SDK has its own name for Google's key, and the Agents SDK would try to upload each prompt in a trace. */
const FRAMEWORK_VARIABLES = {
  GOOGLE_GENERATIVE_AI_API_KEY: KEY,
  OPENAI_AGENTS_DISABLE_TRACING: "1",
};

/** The variables that the vendors' clients read. */
export function apiVariables(origin: string): Record<string, string> {
  return {
    OPENAI_BASE_URL: `${origin}/v1`,
    OPENAI_API_BASE: `${origin}/v1`,
    OPENAI_API_KEY: KEY,
    ANTHROPIC_BASE_URL: origin,
    ANTHROPIC_API_KEY: KEY,
    GOOGLE_GEMINI_BASE_URL: origin,
    GEMINI_API_KEY: KEY,
  };
}

/** Not in the home folder, where a grader's guard would take them for the agent's changes. */
const PROMPT_FILES = {
  ROLLCAGE_PROMPT_FILE: "/tmp/.rollcage/prompt.txt",
  ROLLCAGE_MESSAGES_FILE: "/tmp/.rollcage/messages.json",
};

export const withPromptFiles = (launch: Launch, task: Prompted): Launch => ({
  ...launch,
  env: { ...PROMPT_FILES, ...launch.env },
  files: {
    ...launch.files,
    [PROMPT_FILES.ROLLCAGE_PROMPT_FILE]: promptText(task),
    [PROMPT_FILES.ROLLCAGE_MESSAGES_FILE]: JSON.stringify(messagesOf(task)),
  },
});

/** Undefined when the episode has no host tools. */
export const mcpUrlOf = ({ origin, tools }: LaunchContext): string | undefined =>
  tools.host.length > 0 ? origin + MCP_ROUTE : undefined;

export function toolVariables(context: LaunchContext): Record<string, string> {
  const mcpUrl = mcpUrlOf(context);
  return mcpUrl ? { ROLLCAGE_MCP_URL: mcpUrl } : {};
}

function withJsonInput(script: string, context: LaunchContext, task: string, more: object): Launch {
  const input = {
    task,
    gateway_url: `${context.origin}/v1`,
    agent: { step_limit: context.stepLimit },
    ...(typeof context.prompt !== "string" && { messages: messagesOf(context) }),
    ...more,
  };
  const stdin = Buffer.from(JSON.stringify(input)).toString("base64");
  return { script, stdin, env: toolVariables(context), files: {} };
}

export const builtinAgent: Agent = {
  name: "builtin",
  identity: { preset: "builtin" },
  callRules: [],
  isSingleProcess: true,
  launch(context) {
    const { sandbox, prompt, system, tools } = context;
    const mcpUrl = mcpUrlOf(context);
    const specs = tools.host.map(({ name, description, parameters }) => ({ name, description, parameters }));
    const host = mcpUrl && { mcp_url: mcpUrl, tools: specs };
    const task = typeof prompt === "string" ? prompt : "";
    return withJsonInput(sandbox.sidecar("builtin"), context, task, { system, tools: tools.sandbox, host });
  },
};

export function commandAgent(command: string): Agent {
  return {
    name: command,
    identity: { command },
    callRules: [],
    launch(context) {
      const launch = withJsonInput(command, context, promptText(context), { mcp_url: mcpUrlOf(context) });
      return withPromptFiles(
        { ...launch, env: { ...apiVariables(context.origin), ...FRAMEWORK_VARIABLES, ...launch.env } },
        context,
      );
    },
  };
}

/** Runs a task's `activate` in the script's own shell. It cannot read the script's input, and its failure ends the shell. */
export const activated = (activate: string | null, script: string): string =>
  activate
    ? `eval ${quoted(activate)} </dev/null || { echo "activate exited with $?" >&2; exit 1; }\n${script}`
    : script;
