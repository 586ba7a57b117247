// For models with tool calls of their own.
import { type Message, type Mode, orError, type Task } from "./mode.js";
import type { Tool } from "./tools.js";

function ownPrompt(tools: readonly Tool[]): string {
  const hasShell = tools.some(({ name }) => name === "bash");
  const hasFinish = tools.some(({ run }) => !run);
  if (!hasShell) return hasFinish ? "Use the tools to do the task, then call finish with your answer." : "";
  return `You work in a Linux sandbox. Use the tools to do the task${hasFinish ? ", then call finish" : ""}.`;
}

function unknownTool(name: string, tools: readonly Tool[]): Error {
  const names = tools.map((tool) => tool.name);
  const choices = [names.slice(0, -1).join(", "), names.at(-1)].filter(Boolean).join(" or ");
  return new Error(`there is no tool ${name}; use ${choices}`);
}

function opening(tools: readonly Tool[], task: Task): readonly Message[] {
  if ("messages" in task) return task.messages;
  const system = task.system ?? ownPrompt(tools);
  return [...(system ? [{ role: "system", content: system }] : []), { role: "user", content: task.text }];
}

export function native(tools: readonly Tool[], task: Task): Mode {
  const specs = tools.map(({ name, description, parameters }) => ({
    type: "function",
    function: { name, description, parameters },
  }));
  return {
    opening: opening(tools, task),
    ...(specs.length > 0 && { tools: specs }),
    async act({ content, tool_calls: calls }) {
      if (!calls?.length || tools.length === 0) return { submission: content ?? "" };
      const results: Message[] = [];
      for (const { id, function: call } of calls) {
        let submission: string | undefined;
        const output = await orError(() => {
          const tool = tools.find(({ name }) => name === call.name);
          if (!tool) throw unknownTool(call.name, tools);
          const args = JSON.parse(call.arguments);
          if (tool.run) return tool.run(args);
          submission = String(args.answer ?? content ?? "");
          return submission;
        });
        if (submission !== undefined) return { submission };
        results.push({ role: "tool", tool_call_id: id, content: output });
      }
      return { results };
    },
  };
}
