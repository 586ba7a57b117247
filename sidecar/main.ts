// The entry of the sidecar's bundle.
import { Duplex } from "node:stream";
import { text } from "node:stream/consumers";
import { runBuiltin } from "./builtin/agent.js";
import { startNested } from "./nested-process.js";
import {
  filesSchema,
  IMAGE_NODE_OPTIONS,
  remoteConfigSchema,
  type SupervisorConfig,
  supervisorConfigSchema,
} from "./protocol.js";
import { attach, superviseRemotely } from "./remote.js";
import { supervise } from "./supervisor.js";
import { writeFiles } from "./write-files.js";

function superviseOnStdio(config: SupervisorConfig): void {
  process.stdin.once("end", () => process.exit(0));
  const link = Duplex.from({ readable: process.stdin, writable: process.stdout });
  supervise(link, (command) => startNested(command, config), config.maxBodyBytes, false);
}

async function main([role, argument = ""]: string[]): Promise<void> {
  if (process.env[IMAGE_NODE_OPTIONS]) process.env.NODE_OPTIONS = process.env[IMAGE_NODE_OPTIONS];
  delete process.env[IMAGE_NODE_OPTIONS];
  if (role === "supervise") return superviseOnStdio(supervisorConfigSchema.parse(JSON.parse(argument)));
  if (role === "supervise-remote") return superviseRemotely(remoteConfigSchema.parse(JSON.parse(argument)));
  if (role === "attach") return attach();
  if (role === "write-files") return writeFiles(filesSchema.parse(JSON.parse(await text(process.stdin))));
  if (role !== "builtin")
    throw new Error("usage: supervise CONFIG | supervise-remote CONFIG | attach | write-files | builtin");

  const result = await runBuiltin(await text(process.stdin));
  // Exits at once, since a background command may still hold a pipe.
  process.stdout.write(`${JSON.stringify(result)}\n`, () => process.exit(result.exit_status === "Submitted" ? 0 : 1));
}

main(process.argv.slice(2)).catch((error: unknown) => {
  console.error(String(error));
  process.exit(1);
});
