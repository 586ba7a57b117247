import { getEventListeners } from "node:events";
import { describe, expect, test, vi } from "vitest";
import { fired, orAborted, Silence } from "../../../common/async.js";
import { backoffMs, retry, retryAfterMs } from "../../../common/retry.js";

const busy = new Error("busy");
const failing = (error = busy) => vi.fn(() => Promise.reject(error));

describe("retry", () => {
  test.each([
    [{ restsMs: [] }, 1],
    [{ restsMs: [0, 0] }, 3],
    [{ restsMs: [0, 0], when: () => false }, 1],
    [{ restsMs: [0, 0], signal: AbortSignal.abort() }, 1],
  ])("with %j, work that fails is tried %i times", async (policy, tries) => {
    const work = failing();
    await expect(retry(work, policy)).rejects.toBe(busy);
    expect(work).toHaveBeenCalledTimes(tries);
  });

  test("the last rest repeats until the time is up", async () => {
    const began = performance.now();
    await expect(retry(failing(), { restsMs: [1], forMs: 50 })).rejects.toBe(busy);
    expect(performance.now() - began).toBeGreaterThanOrEqual(50);
  });

  test("it waits as long as an error asks, unless the signal fires", async () => {
    const work = failing(Object.assign(new Error("slow down"), { retryAfterMs: 60_000 }));
    const retried = retry(work, { restsMs: [0], signal: AbortSignal.timeout(50) });
    await expect(retried).rejects.toMatchObject({ name: "AbortError" });
    expect(work).toHaveBeenCalledTimes(1);
  });

  test("what a try made is returned even after an abort, so that its caller can remove it", async () => {
    expect(await retry(async () => "sandbox", { restsMs: [0], signal: AbortSignal.abort() })).toBe("sandbox");
  });

  test("rests double up to a limit, and Retry-After counts only as seconds", () => {
    expect([0, 1, 2, 2000].map((retries) => backoffMs(retries, 50, 150))).toEqual([50, 100, 150, 150]);
    expect(["2", "-1", "Wed, 21 Oct 2026 07:28:00 GMT", undefined].map(retryAfterMs)).toEqual([2000, 0, 0, 0]);
  });
});

describe("a wait", () => {
  test("ends with the signal's reason, whether that fires before or during it", async () => {
    const controller = new AbortController();
    const waits = [AbortSignal.abort(busy), controller.signal].map((signal) =>
      orAborted(new Promise(() => {}), signal),
    );
    controller.abort(busy);
    await Promise.all([...waits.map((wait) => expect(wait).rejects.toBe(busy)), fired(controller.signal)]);
  });

  test("leaves no listener on a signal that outlives it", async () => {
    const { signal } = new AbortController();
    await orAborted(Promise.resolve(), signal);
    const silent = new Silence(1, () => busy, signal).during((stop) => orAborted(new Promise(() => {}), stop));
    await expect(silent).rejects.toBe(busy);
    expect(getEventListeners(signal, "abort")).toEqual([]);
  });
});
