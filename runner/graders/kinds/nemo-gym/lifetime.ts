// A restarted resources server takes its old cookies and has lost their state, so that it gives 0 to right answers.
// No route shows that. An idle connection does: it closes, and for a while no other can be made.

import { once } from "node:events";
import { connect, type Socket } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { portOf } from "../../../../common/http/url.js";
import type { Endpoint } from "../../endpoint.js";

/** Far less than a Python server takes to start. */
const REDIAL_MS = 100;

/** One run of a server. */
export interface Lifetime {
  readonly hasEnded: boolean;
}

const watched = new WeakMap<Endpoint, Promise<Lifetime>>();

async function dial(endpoint: Endpoint): Promise<Socket> {
  const url = new URL(endpoint.url);
  const socket = connect({ host: url.hostname.replace(/^\[|\]$/g, ""), port: portOf(url) });
  await once(socket.unref(), "connect");
  return socket.on("error", () => undefined).resume();
}

async function watch(endpoint: Endpoint): Promise<Lifetime> {
  const lifetime = { hasEnded: false };
  const end = (): void => {
    lifetime.hasEnded = true;
    watched.delete(endpoint);
  };
  const hold = (socket: Socket | undefined): void => {
    const soonest = sleep(REDIAL_MS, null, { ref: false });
    socket?.once("close", () => soonest.then(() => dial(endpoint)).then(hold, end));
  };
  await dial(endpoint).then(hold, end);
  return lifetime;
}

/** All the episodes on a server share one connection. */
export function lifetimeOf(endpoint: Endpoint): Promise<Lifetime> {
  const lifetime = watched.get(endpoint) ?? watch(endpoint);
  watched.set(endpoint, lifetime);
  return lifetime;
}
