import type { CallRule } from "../../src/shared/api.js";
import type { Sandbox } from "../sandbox/sandbox.js";

/** What an agent should be told of the model behind its URL. */
export interface ModelFacts {
  readonly contextLength: number;
  /** The session's limit for one reply, if it has one. */
  readonly maxTokens: number | null;
  readonly supportsTools: boolean;
}

export interface LaunchContext {
  readonly prompt: string;
  /** The tunnel's address in the sandbox, with no path. */
  readonly origin: string;
  readonly stepLimit: number;
  readonly model: ModelFacts;
  readonly sandbox: Pick<Sandbox, "sidecar">;
}

export interface Launch {
  readonly script: string;
  readonly stdin: string;
  readonly env: Readonly<Record<string, string>>;
  /** Relative to the home folder. */
  readonly homeFiles: Readonly<Record<string, string>>;
}

export interface Agent {
  readonly name: string;
  /** Changes whenever the agent would behave differently, and so starts a new run. */
  readonly identity: unknown;
  readonly callRules: readonly CallRule[];
  launch(context: LaunchContext): Launch;
}

/** The variables that the vendors' clients read. */
export function apiVariables(origin: string): Record<string, string> {
  const key = "rollcage";
  return {
    OPENAI_BASE_URL: `${origin}/v1`,
    OPENAI_API_BASE: `${origin}/v1`,
    OPENAI_API_KEY: key,
    ANTHROPIC_BASE_URL: origin,
    ANTHROPIC_API_KEY: key,
    GOOGLE_GEMINI_BASE_URL: origin,
    GEMINI_API_KEY: key,
  };
}

function withJsonInput(script: string, { prompt, origin, stepLimit }: LaunchContext): Launch {
  const input = { task: prompt, gateway_url: `${origin}/v1`, agent: { step_limit: stepLimit } };
  const stdin = Buffer.from(JSON.stringify(input)).toString("base64");
  return { script, stdin, env: apiVariables(origin), homeFiles: {} };
}

export const builtinAgent: Agent = {
  name: "builtin",
  identity: { preset: "builtin" },
  callRules: [],
  launch: (context) => withJsonInput(context.sandbox.sidecar("builtin"), context),
};

export function commandAgent(command: string): Agent {
  return { name: command, identity: { command }, callRules: [], launch: (context) => withJsonInput(command, context) };
}
