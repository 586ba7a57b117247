// A session in a few numbers, for `report` and the viewer. No token is read.
import type { Version } from "../../common/api.js";
import { UNREAD_CALL, versionRange } from "../../common/api.js";
import type { SessionSummary } from "../../common/session-summary.js";
import { freeLength } from "../turn/tokens.js";
import type { Turn } from "../turn/types.js";
import { coveredMs } from "./reports.js";
import type { SessionRecord, SessionStore } from "./store.js";
import { trainedChains } from "./transcripts.js";

const sum = (counts: readonly number[]): number => counts.reduce((a, b) => a + b, 0);
const sampledIn = ({ replyLength, reply: { refit } }: Turn): number =>
  replyLength + (refit ? refit.unfit + refit.interrupted : 0);

/** `served` is the gateway's version at the session's end. Only at that moment is it known. */
export function sessionSummary(
  store: SessionStore,
  session: SessionRecord,
  served?: Version | null,
  turns = store.outlines(session.id),
): SessionSummary {
  const { id, settings } = session;
  const chains = trainedChains(store, session, turns);
  const own = turns.filter(({ origin }) => origin !== "inherited");
  const tokensOf = (origin: Turn["origin"]): number =>
    sum(turns.filter((turn) => turn.origin === origin).map(sampledIn));
  const [resumedTokens, inheritedTokens] = [tokensOf("resumed"), tokensOf("inherited")];
  const faults = store.faults(id);
  const warnings = store.warnings(id);
  const warned = (code: string): number => sum(warnings.map((each) => (each.code === code ? each.count : 0)));

  const branches: Record<string, number> = {};
  for (const { branch } of chains) if (branch) branches[branch.reason] = (branches[branch.reason] ?? 0) + 1;
  const range = versionRange(own.flatMap(({ sampled }) => sampled.versions));
  const lastSampled = own.at(-1)?.sampled.versions.at(-1)?.version;
  const answers = turns.filter(({ keys, reply }) => keys.outputFormat && reply.toolCalls.length === 0);
  const failed = faults.some(({ recovered }) => !recovered);
  return {
    version: (failed ? (served ?? lastSampled) : lastSampled === undefined ? served : lastSampled) ?? null,
    minVersion: range.min_version,
    maxVersion: range.max_version,
    turns: turns.length,
    promptTokens: sum(own.map(({ promptLength }) => promptLength)),
    sampledTokens: sum(own.map(sampledIn)),
    ...(resumedTokens > 0 && { resumedTokens }),
    ...(inheritedTokens > 0 && { inheritedTokens }),
    trainedTokens: settings.has_tokens ? sum(chains.flatMap(({ own }) => [...own].map(freeLength))) : 0,
    longestContext: turns.reduce((most, turn) => Math.max(most, turn.promptLength + turn.replyLength), 0),
    rows: settings.has_tokens ? chains.length : 0,
    branches,
    malformedCalls: warned("malformed_tool_call") + warned(UNREAD_CALL),
    lengthStops: turns.filter(({ reply }) => reply.finishReason === "length").length,
    overflows: warned("context_length_exceeded"),
    foreignCalls: warned("foreign_call"),
    ...(answers.length > 0 && {
      answers: {
        asked: answers.length,
        resampled: warned("output_resampled"),
        constrained: answers.filter(({ reply }) => reply.refit?.constrained).length,
        unmet: warned("output_format_unmet"),
      },
    }),
    faults: faults.length,
    fault: faults.find(({ recovered }) => !recovered) ?? null,
    modelMs: coveredMs(store.timings(id)),
  };
}
