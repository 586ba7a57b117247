// What the tunnel saw the agent get is what gets graded and trained.
import { join } from "node:path";
import Database from "better-sqlite3";
import { expect, onTestFinished, test, vi } from "vitest";
import { GatewayClient } from "../../../runner/gateways/client.js";
import { trainedCalls } from "../../support/engine.js";
import { startTestGateway, user } from "../../support/gateway.js";
import { bash } from "../../support/model.js";
import { playOne, replies, task } from "../../support/runner.js";

const asking = task({ grader: { kind: "answer", expected: 42, match: "numeric" } });
const policy = replies(bash("true"), "42");

test("a last reply whose delivery the gateway could not note is graded and trained all the same", async () => {
  const gateway = await startTestGateway({ policy });
  const note = gateway.store.setDelivery.bind(gateway.store);
  vi.spyOn(gateway.store, "setDelivery")
    .mockImplementationOnce(note)
    .mockImplementationOnce(() => expect.fail("database or disk is full"));
  const { reward, session } = await playOne(asking, { gateway });
  expect(gateway.alarms).toEqual([expect.stringContaining("a delivery could not be stored")]);
  expect([reward, session.excluded, trainedCalls(session.trajectories, gateway.calls)]).toEqual([1, [], [0, 1]]);
});

test("an episode gets no reward if its gateway's store has lost a reply, as after a power cut", async () => {
  // With room for one session, opening another makes the gateway read this one from its store again.
  const gateway = await startTestGateway({ policy, limits: { live: 1 } });
  const other = await gateway.session();
  const confirm = GatewayClient.prototype.confirmDelivered;
  const spy = vi.spyOn(GatewayClient.prototype, "confirmDelivered").mockImplementation(async function (...args) {
    new Database(join(gateway.folder, "sessions.db")).exec("DELETE FROM turns WHERE turn = 1").close();
    await other.chat([user("hi")]);
    return confirm.apply(this, args);
  });
  onTestFinished(() => spy.mockRestore());
  expect(await playOne(asking, { gateway })).toMatchObject({
    outcome: "gateway_failed",
    reward: null,
    detail: expect.stringContaining("lacks 1 of those replies"),
  });
});
