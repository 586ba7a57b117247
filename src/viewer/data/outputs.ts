// What an episode left behind: its diff and its logs.
import { unifiedDiff } from "../../../runner/task/unified-diff.js";
import type { Excerpt, OutputDetail } from "../api.js";
import type { Query } from "../queries.js";
import type { Snapshot } from "./snapshot.js";

const MAX_LOG_CHARS = 2_000_000;

const excerpt = (text: string | null | undefined): Excerpt | null =>
  typeof text === "string"
    ? { text: text.slice(0, MAX_LOG_CHARS), cut: Math.max(text.length - MAX_LOG_CHARS, 0) }
    : null;

export function outputDetail(snapshot: Snapshot, { id }: Query<"outputs">): OutputDetail {
  const { stored } = snapshot.episode(id);
  const { logs = {}, agentResult } = stored.outputs() ?? {};
  const changes = stored.work()?.changes;
  return {
    diff: excerpt(changes && unifiedDiff(changes)),
    logs: {
      setup: excerpt(logs.setup),
      agent: excerpt(logs.agent),
      grading: excerpt(logs.grading),
      result: excerpt(agentResult && JSON.stringify(agentResult, null, 2)),
    },
  };
}
