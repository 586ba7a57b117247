import { setTimeout as sleep } from "node:timers/promises";
import { expect, test, vi } from "vitest";
import { gate } from "../../support/engine.js";
import { startSession, user } from "../../support/gateway.js";

vi.mock("node:timers/promises", async (original) => {
  const timers = await original();
  return { ...timers, setTimeout: vi.fn(timers.setTimeout) };
});

const HUGE = user("a b\n".repeat(270_000));

/** Sends a huge call, and holds it after its first step (parsing) or its second (placing). */
async function heldAfter(step, gateway, messages) {
  const [reached, release] = [gate(), gate()];
  if (step === "placing") vi.mocked(sleep).mockResolvedValueOnce(undefined);
  vi.mocked(sleep).mockImplementationOnce(() => {
    reached.open();
    return release;
  });
  const pending = gateway.request(messages);
  await reached;
  return { pending, release: release.open };
}

const start = (options) =>
  startSession({ policy: () => "Hello.", engineContext: 2_000_000, measureAside: undefined, ...options });

test("a session that leaves memory while its huge call waits still gets one row", async () => {
  const gateway = await start({ limits: { live: 1 } });
  const first = await gateway.chat([user("One.")]);
  const { pending, release } = await heldAfter("parsing", gateway, [user("One."), first, HUGE]);
  await (await gateway.session()).chat([user("Another.")]);
  await gateway.chat([user("A side call.")]);
  release();
  expect((await pending).status).toBe(200);
  const { rows, trained } = await gateway.finish();
  expect([rows.map(({ num_turns }) => num_turns).sort(), trained]).toEqual([
    [1, 2],
    [0, 2, 3],
  ]);
});

test.each(["parsing", "placing"])("a huge call that is finalized after its %s samples nothing", async (step) => {
  const gateway = await start();
  const { pending, release } = await heldAfter(step, gateway, [HUGE]);
  const finished = gateway.finish();
  await vi.waitFor(() => expect(gateway.store.session(gateway.session_id).finalized).toBeTruthy());
  release();
  expect((await (await pending).json()).error.code).toBe("session_closed");
  expect([(await finished).rows, gateway.calls]).toEqual([[], []]);
});

test("a huge call that wakes after the gateway has closed raises no alarm", async () => {
  const gateway = await start();
  const { pending, release } = await heldAfter("parsing", gateway, [HUGE]);
  await Promise.all([expect(pending).rejects.toThrow(), gateway.close()]);
  release();
  await new Promise(setImmediate);
  expect(gateway.alarms).toEqual([]);
});
