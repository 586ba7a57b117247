// Scripted policies that make an agent start a sub-agent, or compact its history.
import { toolCall } from "../../support/model.js";
import { AGENTS, FIX, inOrder, thinking } from "./support.js";

export const JOB = "Count the lines of add.sh. Job 81c3.";
const SUMMARY = "<summary><state_snapshot>The script is fixed. Note 77ab.</state_snapshot></summary>";

const delegate = (name, args) => () => toolCall(name, args);
export const DELEGATIONS = {
  "claude-code": [
    delegate("Agent", {
      description: "Count",
      prompt: JOB,
      subagent_type: "general-purpose",
      run_in_background: false,
    }),
  ],
  codex: [
    delegate("multi_agent_v1__spawn_agent", { message: JOB }),
    (prompt) => toolCall("multi_agent_v1__wait_agent", { targets: [prompt.match(/"agent_id":"([^"]+)"/)[1]] }),
  ],
  opencode: [delegate("task", { description: "Count", prompt: JOB, subagent_type: "general" })],
  "gemini-cli": [delegate("invoke_agent", { agent_name: "generalist", prompt: JOB })],
  "qwen-code": [
    delegate("agent", {
      description: "Count",
      prompt: JOB,
      subagent_type: "general-purpose",
      run_in_background: false,
    }),
  ],
  openhands: [delegate("task", { prompt: JOB, subagent_type: "general-purpose", security_risk: "LOW" })],
};

/** Fixes the bug, and hands a job to a sub-agent, which takes two replies. */
export function delegating(name) {
  const { shell, ending } = AGENTS[name];
  const report = name === "gemini-cli" ? toolCall("complete_task", { result: { response: "One line." } }) : ending[0];
  const main = inOrder([shell(FIX), ...DELEGATIONS[name], ...ending]);
  const helper = inOrder([shell("wc -l add.sh"), report]);
  return (prompt) => (prompt.includes("Marker 4f9d2c") ? main : helper)(prompt);
}

/** Fixes the bug, and prints a lot until it is asked for a summary. */
export function filler({ shell, ending }, bytes) {
  let step = 0;
  let afterSummary = null;
  return (prompt) => {
    const request = prompt.slice(prompt.lastIndexOf("<|im_start|>user"));
    const asksForSummary =
      step > 0 && (!prompt.includes("Tools:\n") || (!request.includes("<result>") && /summar|snapshot/i.test(request)));
    if (afterSummary) return afterSummary(prompt);
    if (asksForSummary) {
      afterSummary = inOrder([shell("echo after"), ...ending]);
      return SUMMARY;
    }
    return thinking(step, shell(step++ === 0 ? FIX : `seq ${step}00000 999999999 | head -c ${bytes}`));
  };
}

/** Context lengths at which `filler` soon makes these agents compact. */
export const WINDOWS = {
  "claude-code": 120_000,
  codex: 90_000,
  opencode: 90_000,
  "qwen-code": 160_000,
  openhands: 90_000,
};
