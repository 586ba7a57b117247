// One episode a line.
import type { Format } from "./format.js";

export function jsonlFormat(withLogs: boolean): Format {
  return {
    binary: false,
    reasonToSkip: () => null,
    *encode({ exported, outputs }) {
      const kept = withLogs ? outputs() : undefined;
      const extra = withLogs && { agent_result: kept?.agentResult ?? null, logs: kept?.logs ?? null };
      yield `${JSON.stringify({ ...exported, ...extra })}\n`;
    },
  };
}
