import { expect, test } from "vitest";
import { STATE_HEADER, stateDifference } from "../../../common/work-state.js";
import { commandAgent } from "../../../runner/agents/agent.js";
import { startTestGateway } from "../../support/gateway.js";
import { bash } from "../../support/model.js";
import { nodeAgent, playOne, replies, task } from "../../support/runner.js";

/** The state that is stored with each call of an episode. */
async function statesOf(fields, { policy, ...options }) {
  const gateway = await startTestGateway({ policy });
  const { session, reward, detail } = await playOne(task(fields), { gateway, ...options });
  expect(reward, detail).toBe(1);
  const id = session.session_id;
  return gateway.store.turns(id).map(({ index }) => gateway.store.call(id, index).workState);
}

test("each call is stored with the state that the earlier tools left", async () => {
  const policy = replies(bash("date -Ins >done"), bash("head -c 8 /dev/urandom >luck"));
  const [one, other] = await Promise.all([statesOf({}, { policy }), statesOf({}, { policy })]);
  expect(one.map((state, at) => stateDifference(state, other[at]))).toEqual([
    null,
    null,
    "the work folder's files differ from the recorded ones: luck",
  ]);
  expect(stateDifference(one[0], one[1])).toMatch(/: done$/);
});

test("a task that is never replayed gets no state, not even one that its agent sends", async () => {
  const headers = { [STATE_HEADER]: `${"a".repeat(32)};0;0;` };
  const script = nodeAgent(`const body = JSON.stringify({ messages: [{ role: "user", content: "hi" }] });
await (await fetch(base + "/chat/completions", { method: "POST", body, headers: ${JSON.stringify(headers)} })).text();
fs.writeFileSync("done", "");`);
  const agent = { ...commandAgent(script), callRules: [{ label: "subagent", headers: { [STATE_HEADER]: "other" } }] };
  expect(await statesOf({ replay_safe: false }, { agent })).toEqual([undefined]);
});
