// A tunnel to a gateway in the same process, which has no socket to tell either of what the other does.
import { expect, test } from "vitest";
import { Rope } from "../../../sidecar/link/rope.js";
import { eventually } from "../../support/cli.js";
import { gate } from "../../support/engine.js";
import { ok, post, startSession, user } from "../../support/gateway.js";
import { CHAT, openTunnel, wire } from "../../support/tunnel.js";

const BODY = JSON.stringify({ messages: [user("Hi.")] });

async function prepare(options) {
  const gateway = await startSession(options);
  let direct = 0;
  const postDirectly = (...call) => gateway.postDirectly(...call) && ++direct > 0;
  const opened = await openTunnel(gateway.url, { sessionId: gateway.session_id, postDirectly });
  return { ...opened, gateway, direct: () => direct };
}

test("a reply that the agent has left is not delivered, and its retry gets it", async () => {
  const held = gate();
  const { gateway, dial, origin, replyIds, isUp, direct } = await prepare({ policy: () => held.then(() => "Yes.") });
  const socket = dial(wire(BODY));
  await eventually(() => expect(gateway.calls).toHaveLength(1));
  await socket.end().ended;
  await isUp();
  await isUp();
  held.open();
  await eventually(() => expect([...gateway.store.turns(gateway.session_id)]).toMatchObject([{ delivery: null }]));
  expect(replyIds).toEqual([]);
  expect((await ok(post(origin + CHAT, BODY))).choices[0].message.content).toBe("Yes.");
  expect([gateway.calls.length, replyIds.length, direct(), (await gateway.finish()).rows.length]).toEqual([1, 1, 2, 1]);
});

test("a refusal has its dialect's form and is no fault, and a closed gateway is one", async () => {
  const { gateway, tunnel, origin, direct } = await prepare();
  const refused = await post(`${origin}/v1/messages`, "{");
  expect([refused.status, (await refused.json()).type, tunnel.fault]).toEqual([400, "error", undefined]);
  await gateway.close();
  expect([(await post(origin + CHAT, BODY)).status, direct()]).toEqual([502, 1]);
  expect(tunnel.fault).toContain("ECONNREFUSED");
});

test("a call that is still being read when the gateway closes is never sampled", async () => {
  const gateway = await startSession({ fastPaths: {} });
  // The gateway rests after it has parsed so much.
  const body = new Rope([Buffer.from(JSON.stringify({ messages: [user("Hi.")], user: "x".repeat(2 ** 23) }))]);
  const request = { sessionId: gateway.session_id, route: CHAT, headers: {}, body };
  const status = new Promise((begin) => gateway.postDirectly(request, { begin, onLeave() {}, end() {} }));
  await gateway.close();
  expect([await status, gateway.calls, gateway.alarms]).toEqual([500, [], ["the gateway is shutting down"]]);
});
