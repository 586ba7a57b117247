// One episode a line.
import { unifiedDiff } from "../../runner/task/unified-diff.js";
import type { Format, FormatOptions } from "./format.js";

export function open({ logs: withLogs }: FormatOptions): Format {
  return {
    binary: false,
    reasonToSkip: () => null,
    *encode({ exported, outputs, work }) {
      const kept = withLogs ? outputs() : undefined;
      const changed = (withLogs && work()?.changes) || null;
      const extra = withLogs && {
        agent_result: kept?.agentResult ?? null,
        logs: kept?.logs ?? null,
        diff: changed && unifiedDiff(changed),
      };
      yield `${JSON.stringify({ ...exported, ...extra })}\n`;
    },
  };
}
