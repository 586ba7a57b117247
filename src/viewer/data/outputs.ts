// An episode's diff and logs.
import { unifiedDiff } from "../../../runner/task/unified-diff.js";
import type { EpisodeFacts } from "../../records/facts.js";
import type { Excerpt, OutputDetail } from "../api.js";
import { inLedger } from "./records.js";

const MAX_CHARS = 2_000_000;

const excerpt = (text: string | null | undefined): Excerpt | null =>
  typeof text === "string" ? { text: text.slice(0, MAX_CHARS), cut: Math.max(text.length - MAX_CHARS, 0) } : null;

export function outputDetail(facts: EpisodeFacts): OutputDetail {
  const [outputs, changes] =
    inLedger(facts, (ledger, key) => [ledger.outputs(key), ledger.submissions().find(key)?.changes] as const) ?? [];
  const { logs = {}, agentResult } = outputs ?? {};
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
