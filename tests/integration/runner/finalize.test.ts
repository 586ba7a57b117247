import { expect, onTestFinished, test } from "vitest";
import { GatewayClient } from "../../../runner/gateways/client.js";
import { ADMIN_KEY, startSession, user } from "../../support/gateway.js";

test.each(["command", "__proto__"])("a runner that keeps a copy gets a tool's parameter %s", async (name) => {
  const parameters = JSON.parse(`{"type":"object","properties":{"${name}":{"type":"string"}}}`);
  const session = await startSession({ spec: { with_conversations: true } });
  await session.chat([user("go")], { tools: [{ type: "function", function: { name: "bash", parameters } }] });
  const client = new GatewayClient(session.url, ADMIN_KEY, AbortSignal.abort());
  onTestFinished(() => client.close());
  const copy = JSON.stringify(await client.finalize(session.session_id, true));
  expect(copy).toContain(JSON.stringify(parameters));
  expect(JSON.parse(copy)).toEqual(await session.finalize());
});
