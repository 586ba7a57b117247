// Where sessions go: to one gateway, or to the shards of shards.ts.
import type { GatewayInfo } from "../../common/api.js";
import { InputError, messageOf } from "../../common/errors.js";
import { log } from "../../common/log.js";
import type { AttemptResult, Score } from "../task/outcome.js";
import type { Provenance } from "../task/provenance.js";
import { type GatewayClient, refusalIn } from "./client.js";

export interface Gateways {
  /** Chooses the gateway for an attempt. `avoid` names that of the episode's last one. */
  place(giveUp: AbortSignal, avoid: string | null): Promise<Placement>;
  /** Those that can be the one with this name in the ledger. */
  called(name: string | null): GatewayClient[];
  /** The one that holds an earlier attempt's session, if it answers. */
  holderOf(name: string | null, provenance: Provenance, cancel: AbortSignal): Promise<Holder | undefined>;
  answering(): Promise<GatewayClient[]>;
  /** The weight updates so far, if that is known. */
  countUpdates(): Promise<number | undefined>;
  leaveUnpausedBehind(): Promise<void>;
}

export interface Holder {
  readonly gateway: GatewayClient;
  /** Every turn of that session bears the right version. */
  readonly keptInStep: boolean;
}

/** One attempt's place on a gateway. */
export interface Placement {
  readonly gateway: GatewayClient;
  /** In the ledger. Null if its sessions are in the runner's store; if not, the ledger keeps a copy of the rows. */
  readonly name: string | null;
  /** Fires, with the cause as an error, when the attempt cannot be finished or trusted there. */
  readonly lost: AbortController;
  hasSession: boolean;
  provenance(): Provenance;
  /** A reply has come whole from the gateway. */
  onReply(replyId: string): void;
  beforeReward(score: Score, cancel: AbortSignal): Promise<void>;
  settle(result: AttemptResult, cancel: AbortSignal): Settled;
  release(): void;
}

export interface Settled {
  readonly result: AttemptResult;
  /** It failed through its shard, while another was doing well. */
  readonly isShardsFault: boolean;
}

export const addressIn = (name: string | null): string | undefined => name?.split("#")[0];

/** With no other to fall behind or to turn to, every result stands. */
export const singleGateway = (gateway: GatewayClient): Gateways => ({
  place: async () => ({
    gateway,
    name: null,
    lost: new AbortController(),
    hasSession: false,
    provenance: () => ({ missedUpdates: 0, lapses: 0, lastProvenReply: null }),
    onReply: () => undefined,
    beforeReward: async () => undefined,
    settle: (result) => ({ result, isShardsFault: false }),
    release: () => undefined,
  }),
  called: (name) => (name === null || addressIn(name) === gateway.address ? [gateway] : []),
  holderOf: async (name) => (name === null ? { gateway, keptInStep: true } : undefined),
  answering: async () => [gateway],
  countUpdates: async () => (await gateway.weights().catch(() => null))?.resumes,
  leaveUnpausedBehind: async () => undefined,
});

/** How long the others are waited for, once one has answered. A later one joins when it answers. */
const STRAGGLER_MS = 2000;

/** Learns the run's model from the gateways that answer, and gives the first of those. One that is down stops nothing. */
export async function agreeOnModel(
  clients: readonly GatewayClient[],
  cancel: AbortSignal,
  waitsForOne = false,
): Promise<{ info: GatewayInfo; first: GatewayClient }> {
  const enough = new AbortController();
  const patience = AbortSignal.any([cancel, enough.signal]);
  const asked = clients.map((client) => client.info(patience));
  void Promise.any(asked).then(
    () => setTimeout(() => enough.abort(), STRAGGLER_MS).unref(),
    () => undefined,
  );
  const replies = await Promise.allSettled(asked);
  const [info, ...others] = replies.flatMap((reply) => (reply.status === "fulfilled" ? [reply.value] : []));
  const first = clients.find((_, at) => replies[at]?.status === "fulfilled");
  const failures: unknown[] = replies.flatMap((reply) => (reply.status === "rejected" ? [reply.reason] : []));
  const refusal = failures.find((failure) => refusalIn(failure) !== null);
  if (!info && !refusal && waitsForOne && !cancel.aborted) {
    log.info(`Waiting for a gateway: ${messageOf(failures[0])}`);
    return agreeOnModel(clients, cancel, waitsForOne);
  }
  if (!info || !first || refusal) throw new InputError(`--gateway: ${messageOf(refusal ?? failures[0])}`);
  if (others.some(({ fingerprint }) => fingerprint !== info.fingerprint))
    throw new InputError("--gateway: they do not all serve the same model with the same settings");
  const lengths = new Set([info, ...others].map((each) => each.context_length));
  if (lengths.size > 1)
    throw new InputError(`--gateway: their windows are ${[...lengths].join(" and ")}; give them one --context-length`);
  return { info, first };
}
