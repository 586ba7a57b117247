// Memory with many long sessions at once, and over many short ones.
import { inPool } from "../../dist/runner/schedule/pool.js";
import { printTable } from "./support/report.mjs";
import { startEngine, startRollcage } from "./support/servers.mjs";
import { Conversation, closeConnections, sourceChunks } from "./support/workload.mjs";

const [LONG_SESSIONS, LONG_TOKENS, CHUNKS_PER_TURN] = [2000, 32_000, 8];
const [SHORT_SESSIONS, STRETCH] = [50_000, 10_000];
const AT_ONCE = 16;
const never = new AbortController().signal;
const chunks = sourceChunks();
const engine = await startEngine("whole");
const range = (length) => Array.from({ length }, (_, at) => at);

/** They take turns, so that each has had a call too recently to leave memory. */
async function longSessions() {
  const gateway = await startRollcage(engine);
  const sessions = [];
  await inPool(range(LONG_SESSIONS), AT_ONCE, never, async () => {
    sessions.push(new Conversation((await gateway.open()).base_url));
  });
  let used = 0;
  const result = () =>
    range(CHUNKS_PER_TURN)
      .map(() => chunks[used++ % chunks.length])
      .join("");
  while (sessions.some(({ promptTokens }) => promptTokens < LONG_TOKENS))
    await inPool(sessions, AT_ONCE, never, (session) =>
      session.turn(session.promptTokens < 0.85 * LONG_TOKENS ? result() : chunks[used++ % chunks.length]),
    );
  const tokens = sessions.reduce((sum, { promptTokens }) => sum + promptTokens, 0) / LONG_SESSIONS;
  const row = [await gateway.liveSessions(), Math.round(tokens), Math.round(gateway.peakMb())];
  await gateway.stop();
  printTable(`${LONG_SESSIONS} long sessions`, [
    ["Sessions in memory", "Tokens in each, mean", "Peak memory, MB"],
    row,
  ]);
}

async function shortSessions() {
  const gateway = await startRollcage(engine);
  const rows = [];
  for (let done = STRETCH; done <= SHORT_SESSIONS; done += STRETCH) {
    await inPool(range(STRETCH), AT_ONCE, never, async (at) => {
      const session = await gateway.open();
      await new Conversation(session.base_url).turn("");
      if (at % 10 !== 0) await gateway.finalize(session);
    });
    rows.push([done, await gateway.liveSessions(), Math.round(gateway.memoryMb())]);
  }
  await gateway.stop();
  printTable("Short sessions, a tenth of them abandoned", [["Sessions", "Sessions in memory", "Memory, MB"], ...rows]);
}

await longSessions();
await shortSessions();
await Promise.all([engine.stop(), closeConnections()]);
