// One episode a line.
import { unifiedDiff } from "../../runner/task/unified-diff.js";
import type { Format } from "./format.js";

export function jsonlFormat(withLogs: boolean): Format {
  return {
    binary: false,
    reasonToSkip: () => null,
    *encode({ exported, outputs, changes }) {
      const kept = withLogs ? outputs() : undefined;
      const changed = withLogs ? changes() : null;
      const extra = withLogs && {
        agent_result: kept?.agentResult ?? null,
        logs: kept?.logs ?? null,
        diff: changed && unifiedDiff(changed),
      };
      yield `${JSON.stringify({ ...exported, ...extra })}\n`;
    },
  };
}
