// Heavy work that goes on beside model calls. Each gets ready, and gives `work(startMs, isOver)`.
import { execFile } from "node:child_process";
import { createHash } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import { scaled } from "./rounds.mjs";
import { BIN } from "./servers.mjs";
import { Conversation } from "./workload.mjs";

const HUGE_BYTES = 5 * 2 ** 20;
const HUGE_EVERY_MS = 2000;
const DELIVERY_EVERY_MS = 1000;
const [GROUP, GROUP_SIZE, GROUP_TURNS] = ["finished", 8, scaled(100)];

/** The turns of each session that `finishGroup` leaves in a store. */
export const FINISHED_TURNS = Array(GROUP_SIZE).fill(GROUP_TURNS);

/** Leaves a finished group in a Rollcage, to be exported or delivered. */
export async function finishGroup(rollcage, chunks) {
  for (let at = 0; at < GROUP_SIZE; at++) {
    const id = `${GROUP}-${at}`;
    const opening = { id, metadata: { group_id: GROUP }, group_size: GROUP_SIZE };
    const conversation = new Conversation((await rollcage.control("/rollouts/sessions", opening)).base_url);
    for (const chunk of chunks.slice(-GROUP_TURNS)) await conversation.turn(chunk);
    await rollcage.control("/rollouts/sessions/end", { id, reward: at % 2 });
  }
}

/** The same lines in another order for each seed, so that no result is a small difference from another. */
function shuffled(lines, seed) {
  const random = createHash("shake128", { outputLength: 4 * lines.length })
    .update(String(seed))
    .digest();
  const places = lines.map((line, at) => ({ line, place: random.readUInt32LE(4 * at) }));
  return places
    .sort((a, b) => a.place - b.place)
    .map(({ line }) => line)
    .join("\n");
}

/** From one more agent of the same side, which takes one turn first. */
export async function hugeResults({ spareAgent, chunks, lengthMs }) {
  const lines = chunks.join("").slice(-HUGE_BYTES).split("\n");
  const count = Math.ceil(lengthMs / HUGE_EVERY_MS);
  const results = Array.from({ length: count }, (_, seed) => shuffled(lines, seed));
  await spareAgent.order("begin", { dialect: "chat", results: ["Nothing yet.", ...results] });
  await spareAgent.order("play", { count: 1 });
  return (startMs) => spareAgent.order("offer", { count, startMs, everyMs: HUGE_EVERY_MS });
}

export const exportRuns =
  ({ rollcage }) =>
  async (_, isOver) => {
    while (!isOver())
      await promisify(execFile)(process.execPath, [BIN, "export", "--store", rollcage.folder, "--out", "/dev/null"]);
  };

export const deliveries =
  ({ rollcage }) =>
  async (_, isOver) => {
    while (!isOver()) {
      const [bytes] = await Promise.all([rollcage.receive(GROUP), sleep(DELIVERY_EVERY_MS)]);
      // A turn has hundreds of tokens, and each takes more than a byte.
      if (bytes < GROUP_SIZE * GROUP_TURNS * 500) throw new Error(`a delivery had only ${bytes} bytes`);
    }
  };
