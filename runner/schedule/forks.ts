// Finds the stored attempt that a fork starts from, and says whether it can be replayed.
import type { ForkPoint, ForkSource } from "../../common/api.js";
import { InputError } from "../../common/errors.js";
import { isRecord } from "../../common/json.js";
import { refusalIn } from "../gateways/client.js";
import type { Gateways } from "../gateways/gateways.js";
import type { AttemptRecord, Ledger } from "../ledger/ledger.js";
import { OUTSIDE } from "../ledger/outside.js";
import { type Group, limitsOf, startingPointDigest } from "../task/episodes.js";

export interface Source {
  readonly fork: ForkSource;
  readonly attempt: AttemptRecord;
}

export function requireOwnAgent(ledger: Ledger, { runId, episodeId }: AttemptRecord): void {
  if (ledger.run(runId)?.agent === OUTSIDE) throw new InputError(`the agent of episode ${episodeId} ran elsewhere`);
}

/** An episode's last attempt, which is the one that exports give. */
export function findSource(ledger: Ledger, { episode_id: id, replies }: ForkPoint): Source {
  const attempt = ledger.lastAttempt(id);
  if (!attempt) throw new InputError(`the store has no episode ${JSON.stringify(id)}`);
  if (attempt.outcome === null) throw new InputError(`the episode ${id} has not ended`);
  requireOwnAgent(ledger, attempt);
  return { fork: { episode_id: id, attempt: attempt.attempt, replies }, attempt };
}

/** Its versions do not matter, since a fork trains none of it. What no retry would mend is an `InputError`. */
export async function recordingOf(ledger: Ledger, gateways: Gateways, fork: ForkSource): Promise<Buffer> {
  const source = ledger.attempt({ episodeId: fork.episode_id, attempt: fork.attempt });
  if (!source?.sessionId) throw new InputError("the store has no session of it");
  const [gateway] = gateways.called(source.gateway);
  if (!gateway) throw new InputError("its session is on a gateway that this runner does not use");
  return gateway.recording(source.sessionId, { fork: fork.replies }).catch((error: unknown) => {
    const refusal = refusalIn(error);
    throw refusal === null ? error : new InputError(refusal);
  });
}

type RunSettings = Readonly<Record<string, unknown>>;
export type Forked = Pick<Group, "task" | "limits" | "purpose">;

const presetOf = ({ agent }: RunSettings): unknown => isRecord(agent) && agent.preset;

/** What can be told without a replay. Any other change shows as a divergence. */
export function whyUnlikeSource(ledger: Ledger, source: Source, group: Forked, run: RunSettings): string | null {
  const earlier = ledger.run(source.attempt.runId) ?? {};
  if (earlier.fingerprint !== run.fingerprint) return "it was played with another model, template or prompt setting";
  if (earlier.purpose === "eval" && group.purpose !== "eval")
    return "it is for evaluation, so a fork of it needs the purpose eval too";
  if (presetOf(earlier) !== presetOf(run)) return "it was played by another agent";
  const digest = ledger.work(source.attempt)?.taskDigest;
  if (digest !== undefined && digest !== startingPointDigest(group.task))
    return `the task ${JSON.stringify(group.task.id)} has another prompt, image, setup or files than it had`;
  const { turns } = limitsOf(group);
  return source.fork.replies > turns ? `replayed replies count towards the limit of ${turns} turns` : null;
}
