import { toolCall } from "./tool-call.js";

const answer = "It is fixed.";

/** How the policy runs a command in each agent, and the replies with which it ends. */
export const AGENTS = {
  "mini-swe-agent": {
    shell: (command) => toolCall("bash", { command }),
    ending: [toolCall("bash", { command: "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT" })],
  },
  "claude-code": { shell: (command) => toolCall("Bash", { command }), ending: [answer] },
  codex: { shell: (cmd) => toolCall("exec_command", { cmd }), ending: [answer] },
  opencode: { shell: (command) => toolCall("bash", { command, description: "Run it" }), ending: [answer] },
  "gemini-cli": { shell: (command) => toolCall("run_shell_command", { command }), ending: [answer] },
  "qwen-code": { shell: (command) => toolCall("run_shell_command", { command }), ending: [answer] },
  openhands: {
    shell: (command) => toolCall("terminal", { command, security_risk: "LOW" }),
    ending: [toolCall("finish", { message: answer })],
  },
  "swe-agent": {
    shell: (command) => toolCall("bash", { command }),
    ending: [toolCall("submit", {}), toolCall("submit", {})],
    source: process.env.SWE_AGENT_SOURCE,
    // It refuses a reply with several calls.
    oneCallAtATime: true,
  },
};
