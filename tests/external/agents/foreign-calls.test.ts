import { expect, test } from "vitest";
import { CALL_EVERY_PORT } from "../../support/foreign.js";
import { AGENTS, chosen, FIX, inOrder, playAgent } from "./support.js";

test.for(chosen)("a program that %s starts cannot call the model", async (name, { skip }) => {
  const { shell, ending, source } = AGENTS[name];
  skip(name === "swe-agent" && !source, "SWE_AGENT_SOURCE does not name a checkout");
  const replies = [shell(CALL_EVERY_PORT), shell(FIX), ...ending];
  const main = inOrder(replies);
  const played = await playAgent(name, (prompt) => (prompt.includes("Foreign prompt") ? "Answered." : main(prompt)));

  expect(played.chains, played.why).toEqual([["main", null, replies.length]]);
  expect([played.outcome, played.reward, played.engineCalls.length]).toEqual(["completed", 1, replies.length]);
  expect(played.prompts.at(-1)).toContain("statuses=403,403,403,403");
  expect(played.warnings.filter(({ code }) => /call/.test(code))).toMatchObject([{ code: "foreign_call", count: 4 }]);
});
