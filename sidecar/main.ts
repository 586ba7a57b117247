// The entry of the sidecar's bundle.
import { text } from "node:stream/consumers";
import { runBuiltin } from "./builtin/agent.js";
import { filesSchema, supervisorConfigSchema } from "./protocol.js";
import { supervise } from "./supervisor.js";
import { writeFiles } from "./write-files.js";

async function main([role, argument = ""]: string[]): Promise<void> {
  if (role === "supervise") return supervise(supervisorConfigSchema.parse(JSON.parse(argument)));
  if (role === "write-files") return writeFiles(filesSchema.parse(JSON.parse(await text(process.stdin))));
  if (role !== "builtin") throw new Error("usage: supervise CONFIG | write-files | builtin");

  const result = await runBuiltin(await text(process.stdin));
  // Exits at once, since a background command may still hold a pipe.
  process.stdout.write(`${JSON.stringify(result)}\n`, () => process.exit(result.exit_status === "Submitted" ? 0 : 1));
}

main(process.argv.slice(2)).catch((error: unknown) => {
  console.error(String(error));
  process.exit(1);
});
