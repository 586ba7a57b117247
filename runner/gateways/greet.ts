import type { GatewayInfo } from "../../common/api.js";
import { InputError, messageOf } from "../../common/errors.js";
import { type GatewayClient, GatewayFailure } from "./client.js";

/** How long the others are waited for, once one has answered. A later one joins when it answers. */
const STRAGGLER_MS = 2000;

/** Learns the run's model from the gateways that answer, and puts those first. One that is down stops nothing. */
export async function greet(
  clients: readonly GatewayClient[],
  cancel: AbortSignal,
): Promise<{ info: GatewayInfo; gateways: GatewayClient[] }> {
  const enough = new AbortController();
  const patience = AbortSignal.any([cancel, enough.signal]);
  const asked = clients.map((client) => client.info(patience));
  void Promise.any(asked).then(
    () => setTimeout(() => enough.abort(), STRAGGLER_MS).unref(),
    () => undefined,
  );
  const replies = await Promise.allSettled(asked);
  const [info, ...others] = replies.flatMap((reply) => (reply.status === "fulfilled" ? [reply.value] : []));
  const failures: unknown[] = replies.flatMap((reply) => (reply.status === "rejected" ? [reply.reason] : []));
  const refusal = failures.find((failure) => failure instanceof GatewayFailure && failure.isRefusal);
  if (!info || refusal) throw new InputError(`--gateway: ${messageOf(refusal ?? failures[0])}`);
  if (others.some(({ fingerprint }) => fingerprint !== info.fingerprint))
    throw new InputError("--gateway: they do not all serve the same model with the same settings");
  const lengths = new Set([info, ...others].map((each) => each.context_length));
  if (lengths.size > 1)
    throw new InputError(`--gateway: their windows are ${[...lengths].join(" and ")}; give them one --context-length`);

  const failed = (client: GatewayClient): number => Number(replies[clients.indexOf(client)]?.status === "rejected");
  return { info, gateways: clients.toSorted((a, b) => failed(a) - failed(b)) };
}
