import { setTimeout as sleep } from "node:timers/promises";
import { expect, test, vi } from "vitest";
import { toolCall } from "../../support/model.js";
import { task } from "../../support/runner.js";
import { inOrder, isChosen, playAgent } from "./support.js";

// As over a slow link. An agent must wait for its tools, or its first call would lack them.
vi.mock("../../../runner/tools/mcp.js", async (original) => {
  const mcp = await original();
  return { ...mcp, serveMcp: (...args) => sleep(3000).then(() => mcp.serveMcp(...args)) };
});

/** What each agent calls the host's tool `lookup`. */
const NAMES = {
  "claude-code": "mcp__host__lookup",
  codex: "mcp__host__lookup",
  opencode: "host_lookup",
  "gemini-cli": "mcp_host_lookup",
  "qwen-code": "mcp__host__lookup",
  openhands: "lookup",
};

test.for(Object.keys(NAMES).filter(isChosen))("%s calls a host tool over MCP, in one row", async (name) => {
  const asked = [];
  const lookup = {
    name: "lookup",
    description: "Gives the code of a door.",
    parameters: { type: "object", properties: { door: { type: "string" } }, required: ["door"] },
    call: async (args) => `Its code is ${asked.push(args) * 7391}.`,
  };
  const call = toolCall(NAMES[name], { door: "é", ...(name === "openhands" && { security_risk: "LOW" }) });
  const answer = (prompt) => `The answer is ${prompt.match(/Its code is (\d+)/)?.[1]}.`;
  const played = await playAgent(name, inOrder([call, answer]), {
    task: task({
      system: "Mind the step.",
      prompt: "What is the code?",
      grader: { kind: "answer", expected: "7391", match: "numeric" },
    }),
    toolbox: { host: [lookup] },
  });
  expect([played.outcome, played.reward, asked], played.why).toEqual(["completed", 1, [{ door: "é" }]]);
  expect(played.chains, played.why).toEqual([["main", null, 2]]);
  expect(played.prompts[0]).toMatch(/Gives the code of a door.*"door": /);
  expect(played.prompts[0]).toContain("Mind the step.\n\nWhat is the code?");
});
