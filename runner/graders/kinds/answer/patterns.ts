// Users' regular expressions. A policy can write text on which one never ends, so they run in a thread, with a limit.
import { once } from "node:events";
import { Worker } from "node:worker_threads";
import { z } from "zod";
import { messageOf } from "../../../../common/errors.js";

const PATTERN_TIMEOUT_MS = 2000;

/** Unicode mode refuses escapes that would silently mean something else, as \Z would, but also harmless ones, as \-. */
export function compilePattern(source: string, flags = ""): RegExp {
  const spelled = source.replace(/\\(.)/gs, (whole, char: string) =>
    /[ !"#%&',\-:;<=>@_`~]/.test(char) ? `\\x${char.charCodeAt(0).toString(16)}` : whole,
  );
  return new RegExp(spelled, `u${flags}`);
}

export function patternProblem(source: string): string | null {
  try {
    compilePattern(source);
    return null;
  } catch (error) {
    return `must be a JavaScript regular expression (${messageOf(error).split(": ").at(-1)})`;
  }
}

export const patternSchema = z
  .string()
  .min(1, "must not be empty")
  .superRefine((source, context) => {
    const problem = patternProblem(source);
    if (problem) context.addIssue(problem);
  });

// The limit is set inside the thread, so that a slow start on a busy machine is not charged to the reply.
const MATCHER = `
const { parentPort, workerData } = require("node:worker_threads");
const search = \`
  let last = null;
  for (const pattern of patterns) for (const match of text.matchAll(pattern)) last = match;
  ({ found: last && (last.slice(1).find((group) => group !== undefined) ?? last[0]) })\`;
try {
  parentPort.postMessage(require("node:vm").runInNewContext(search, workerData, { timeout: ${PATTERN_TIMEOUT_MS} }));
} catch (error) {
  if (error.code !== "ERR_SCRIPT_EXECUTION_TIMEOUT" && error.name !== "RangeError") throw error;
  parentPort.postMessage({ gaveUp: true });
}`;

export interface Search {
  /** The last match's first group, or all of it. */
  readonly found?: string | null;
  /** It ran out of time or of stack. */
  readonly gaveUp?: true;
}

/** The patterns must have the flag `g`. */
export async function lastMatch(patterns: readonly RegExp[], text: string): Promise<Search> {
  const worker = new Worker(MATCHER, { eval: true, execArgv: [], workerData: { patterns, text } });
  const [search] = (await once(worker, "message")) as [Search];
  return search;
}
