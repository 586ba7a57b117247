// Closes the session of an agent that ran elsewhere, and decides whether its harness's reward stands.
import { messageOf } from "../../common/errors.js";
import type { Gateways, Placement } from "../../runner/gateways/gateways.js";
import { inSharedCount } from "../../runner/gateways/shards.js";
import type { AttemptRecord } from "../../runner/ledger/ledger.js";
import { type AttemptResult, InfrastructureError, requireFairTry, type Score } from "../../runner/task/outcome.js";
import type { Ending } from "./outside-api.js";

export function scoreOf({ reward, info, outcome, detail }: Ending): Score {
  const facts = info && { info };
  if (reward !== null)
    return { outcome: outcome ?? "completed", reward, detail: detail ?? "graded by its harness", ...facts };
  return { outcome: outcome ?? "grader_failed", reward, detail: detail ?? "its harness gave no reward", ...facts };
}

const failureOf = (error: unknown): Score => ({
  outcome: error instanceof InfrastructureError ? error.outcome : "gateway_failed",
  reward: null,
  detail: messageOf(error),
});

export interface Closing {
  readonly attempt: AttemptRecord;
  readonly gateways: Gateways;
  /** One that was opened before a restart has none. */
  readonly placement: Placement | undefined;
  readonly stop: AbortSignal;
}

/** It never rejects: a reward that the gateway has not taken, with its rows, is no reward. */
export async function closeSession(given: Score, closing: Closing): Promise<AttemptResult> {
  const { attempt, gateways, placement, stop } = closing;
  const { gateway: name, provenance } = attempt;
  const sessionId = String(attempt.sessionId);
  let noted: Pick<AttemptResult, "warnings" | "calls"> = { warnings: [], calls: {} };
  const resultOf = (score: Score, session: AttemptResult["session"]): AttemptResult => {
    const nothingOfASandbox = { agentResult: null, work: null, logs: {}, stageMs: {} };
    const result = { ...score, ...noted, ...nothingOfASandbox, rewardInfo: { ...score }, session };
    return placement ? placement.settle(result, stop).result : inSharedCount(result, provenance?.missedUpdates ?? 0);
  };

  const [gateway] = gateways.called(name);
  if (!gateway) return resultOf(failureOf("its gateway is not one of this server's"), null);
  let score = given;
  try {
    const holder = given.reward !== null && provenance ? await gateways.holderOf(name, provenance, stop) : undefined;
    placement?.lost.signal.throwIfAborted();
    if (given.reward !== null && !holder?.keptInStep)
      throw new Error(`the gateway at ${gateway.address} is lost, or has missed a weight update`);
    const status = await gateway.status(sessionId);
    noted = { warnings: status.warnings, calls: status.calls };
    // A fault of ours is the likely cause of a harness's failure.
    if (given.reward !== null || status.faults.some(({ recovered }) => !recovered))
      requireFairTry(status, "does it use the session's base_url?");
  } catch (error) {
    score = failureOf(error);
  }
  try {
    // After a restart the harness says the same again, so nothing is settled here that a stop has brought about.
    stop.throwIfAborted();
    await gateway.setReward(sessionId, { ...score });
    return resultOf(score, await gateway.end(sessionId, name !== null));
  } catch (error) {
    return resultOf(score.reward === null ? score : failureOf(error), null);
  }
}
