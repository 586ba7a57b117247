export interface ToolImage {
  readonly mediaType: string;
  readonly bytes: Buffer;
}

/** A tool that the host runs for the agent, so that its keys and its data stay out of the sandbox. */
export interface HostTool {
  readonly name: string;
  readonly description: string;
  /** The JSON Schema of its arguments. */
  readonly parameters: Readonly<Record<string, unknown>>;
  /** To call it again, as a replay does, changes nothing. */
  readonly isReadOnly?: boolean;
  /** Whatever the policy can bring about is an answer, bad arguments too. Throwing means `tool_failed`. An image is one only if the model `seesImages`. */
  call(args: Readonly<Record<string, unknown>>, signal: AbortSignal, seesImages?: boolean): Promise<string | ToolImage>;
}

/** The built-in agent's own, which run in the sandbox. */
export const SANDBOX_TOOLS = ["bash", "editor", "python", "finish"];
const DEFAULT_SANDBOX_TOOLS = ["bash", "editor", "finish"];

/** The tools of a run. */
export interface Toolbox {
  readonly host: readonly HostTool[];
  /** What a task that names no tools is offered. Unset, it is the default sandbox tools and all of `host`. */
  readonly offered?: readonly string[] | undefined;
}

export interface EpisodeTools {
  readonly sandbox: readonly string[];
  readonly host: readonly HostTool[];
}

/** A grader's tool takes the place of any other with its name. */
export function episodeTools(
  named: readonly string[] | null,
  { host, offered }: Toolbox,
  graderTools: readonly HostTool[] = [],
): EpisodeTools {
  const wanted = new Set(named ?? offered ?? [...DEFAULT_SANDBOX_TOOLS, ...host.map(({ name }) => name)]);
  for (const { name } of graderTools) wanted.delete(name);
  return {
    sandbox: [...wanted].filter((name) => SANDBOX_TOOLS.includes(name)),
    host: [...host.filter(({ name }) => wanted.has(name)), ...graderTools],
  };
}
