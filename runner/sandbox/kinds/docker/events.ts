// Why a container ended without a word, by the daemon's events, which outlive it.

import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import type Docker from "dockerode";
import { z } from "zod";
import { tryParseJson } from "../../../../common/json.js";
import { KILLED } from "../../provider.js";
import { infoOf, timely } from "./daemon.js";
import type { ContainerStats } from "./stats.js";

/** Podman notes an end only once it has cleaned up. */
const [LOOKS, BETWEEN_LOOKS_MS] = [10, 500];

const eventSchema = z.object({
  Action: z.string(),
  timeNano: z.number(),
  // Only Podman has this one.
  Actor: z.object({ Attributes: z.object({ containerExitCode: z.string().optional() }) }),
});
type DaemonEvent = z.output<typeof eventSchema> & { readonly at: number };

/** Times are by `performance.now()`, since the daemon's clock can differ from ours. */
async function eventsOf(docker: Docker, name: string, since: number): Promise<DaemonEvent[]> {
  const offsetMs = Date.parse((await infoOf(docker)).SystemTime) - performance.now();
  const times = { since: Math.floor(offsetMs + since) / 1000, until: Math.ceil((offsetMs + performance.now()) / 1000) };
  const lines = await text(await docker.getEvents({ ...times, filters: { container: [name] }, ...timely(10_000) }));
  return lines
    .split("\n")
    .flatMap((line) => eventSchema.safeParse(tryParseJson(line)).data ?? [])
    .map((event) => ({ ...event, at: event.timeNano / 1e6 - offsetMs }));
}

const isEnd = ({ Action }: DaemonEvent): boolean => Action === "die" || Action === "died";

export async function ranOutOfMemory(
  docker: Docker,
  name: string,
  stats: Pick<ContainerStats, "createdAt" | "reportedAt" | "signals">,
): Promise<boolean> {
  let events = await eventsOf(docker, name, stats.createdAt);
  for (let looks = 1; looks < LOOKS && !events.some(isEnd); looks++) {
    await sleep(BETWEEN_LOOKS_MS);
    events = await eventsOf(docker, name, stats.createdAt);
  }
  if (events.some(({ Action, at }) => Action === "oom" && at >= stats.reportedAt)) return true;
  // Podman 4 has no such event. There, a kill that nobody asked the daemon for is the kernel's.
  const asked = events.filter(({ Action }) => Action === "kill").length - stats.signals;
  return asked <= 0 && events.find(isEnd)?.Actor.Attributes.containerExitCode === String(KILLED);
}
