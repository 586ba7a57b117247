// Who is blamed when a sandbox fails. Scripts here keep to what busybox has.
import { expect, test, vi } from "vitest";
import { gate } from "../../support/engine.js";
import { afterOneCall, playOne, task } from "../../support/runner.js";

export const MEMORY_MB = 256;

/** The kernel then kills the largest process first, which is the supervisor, since no process holds a file's memory. */
export const fillMemory = (folder) =>
  `echo 0 >/proc/self/oom_score_adj; for i in $(seq 40); do cat /dev/zero >${folder}/$i & done; wait`;

const SURVIVED = {
  memory: "tail /dev/zero",
  processes: "(for i in $(seq 300); do sleep 3 & done) 2>/dev/null & wait; sleep 4",
};
const CALL_AGAIN = `/rollcage/bin/node -e 'fetch(process.env.OPENAI_BASE_URL + "/chat/completions", { method: "POST", body: JSON.stringify({ messages: [{ role: "user", content: "more" }] }) })'`;

/**
 * `prepare()` gives `{provider, image, lose}`: sandboxes of `MEMORY_MB` and under 300 processes, and the way to end one
 * from outside. `limits` are those that this kind counts, and that a sandbox can survive.
 */
export function afterASurvivedLimit(prepare, limits) {
  async function watched() {
    const { provider, ...rest } = await prepare();
    const counts = [];
    async function start(...args) {
      const instance = await provider.start(...args);
      return { ...instance, limitHits: async () => counts[counts.push(await instance.limitHits()) - 1] };
    }
    return { ...rest, provider: { start }, counts };
  }

  test.each(limits)("a sandbox that is lost long after it survived its limit of %s has no reward", async (limit) => {
    const { provider, image, lose, counts } = await watched();
    let calls = 0;
    async function policy() {
      if (++calls === 1) return "Go on.";
      const before = counts.length;
      // Long after: the hit has been counted, and so has the next round.
      await vi.waitUntil(() => counts.length > before + 1, 50_000).catch(() => undefined);
      await lose();
      return { text: "", hold: gate() };
    }
    const command = afterOneCall(`${SURVIVED[limit]}\n${CALL_AGAIN}`);
    const { outcome, reward, detail } = await playOne(task({ image }), { provider, policy, command });
    expect([calls, counts.at(-1)[limit] > 0], detail).toEqual([2, true]);
    expect([outcome, reward], detail).toEqual(["sandbox_lost", null]);
  });

  test("a grader that is down has no reward, though the agent survived its limit", async () => {
    const { provider, image, counts } = await watched();
    const grader = () => Promise.reject(new Error("the judge is down"));
    const command = afterOneCall(`${SURVIVED[limits[0]]}; true`);
    const result = await playOne(task({ image }), { provider, grader, command });
    expect(counts.at(-1)[limits[0]]).toBeGreaterThan(0);
    expect(result).toMatchObject({ outcome: "grader_failed", reward: null });
  });
}
