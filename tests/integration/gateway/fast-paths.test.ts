import fc from "fast-check";
import { expect, test } from "vitest";
import { requestCache } from "../../../gateway/fast/request-cache.js";
import { startSession, system, user } from "../../support/gateway.js";

test("a session gives the same rows with the fast paths, without them, and when it keeps leaving memory", async () => {
  const moves = fc.sample(fc.constantFrom("go on", "go on", "go on", "edit", "cut", "again", "other"), {
    seed: 8,
    numRuns: 60,
  });
  async function rowsWith(options) {
    const gateway = await startSession({ ...options, policy: (prompt) => `Reply ${prompt.length}.` });
    const other = await gateway.session();
    // Long enough for its ids to be kept.
    let messages = [system("Be brief. ".repeat(220)), user("Start.")];
    for (const [at, move] of moves.entries()) {
      if (move === "edit") messages = messages.with(-1, user(`Edited ${at}.`));
      if (move === "cut") messages = messages.slice(0, Math.max(messages.length - 4, 2));
      const reply = await gateway.chat(move === "other" ? [user(`Aside ${at}.`)] : messages);
      if (move !== "again" && move !== "other") messages = [...messages, reply, user(`Next ${at}.`)];
      await other.chat([user("Make room.")]);
    }
    return (await gateway.finish()).rows;
  }
  const plain = await rowsWith({ fastPaths: {} });
  expect(plain.length).toBeGreaterThan(10);
  expect(await rowsWith({})).toEqual(plain);
  expect(await rowsWith({ requestCache: requestCache(0) })).toEqual(plain);
  expect(await rowsWith({ limits: { live: 1 } })).toEqual(plain);
});
