// For models whose chat template has no tools: a command is a fenced block in the reply.
import { runBash } from "./bash.js";
import { type Mode, orError } from "./mode.js";

const FENCE = "```";
const SHELL_LANGUAGES = ["bash", "sh", "shell"];

/** The first shell block. One that is never closed is not a command, since it may have been cut short. */
export function fencedCommand(reply: string): string | undefined {
  const blocks = reply.matchAll(/^(`{3,})[ \t]*(\w*)[ \t]*\n(.*?)^\1[ \t]*$/gms);
  return [...blocks].find(([, , language = ""]) => SHELL_LANGUAGES.includes(language))?.[3];
}

const report = (output: string): string => `Output:\n${output}\nIf the task is complete, reply "Done."`;

export const fenced: Mode = {
  // Small models follow an example far better than an instruction.
  preamble: [
    {
      role: "system",
      content: `You operate a Linux shell. To run a command, reply with it in a ${FENCE}bash block. When the task is complete, reply "Done."`,
    },
    { role: "user", content: "Save the current date in the file today.txt." },
    { role: "assistant", content: `${FENCE}bash\ndate > today.txt\n${FENCE}` },
    { role: "user", content: report("[exit status 0]") },
    { role: "assistant", content: "Done." },
  ],
  async act({ content }, commandTimeoutS) {
    const command = fencedCommand(content ?? "");
    if (command === undefined) return { submission: content ?? "" };
    return { results: [{ role: "user", content: report(await orError(() => runBash(command, commandTimeoutS))) }] };
  },
};
