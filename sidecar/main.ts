// The entry of the sidecar's bundle. A role loads only what it uses, since every sandbox waits for this to start.
import { Duplex } from "node:stream";
import { text } from "node:stream/consumers";
import {
  changesSchema,
  digestsSchema,
  filesSchema,
  IMAGE_NODE_OPTIONS,
  protectionSchema,
  remoteConfigSchema,
  supervisorConfigSchema,
  watchSchema,
} from "./link/protocol.js";
import { stockFifos } from "./system/stdio.js";

async function superviseOnStdio(argument: string): Promise<void> {
  const config = supervisorConfigSchema.parse(JSON.parse(argument));
  // If this fails, the first command tries again, and reports it.
  stockFifos(config.scratch).catch(() => undefined);
  const [{ supervise }, { startNested }] = await Promise.all([
    import("./supervisor/supervisor.js"),
    import("./supervisor/nested-process.js"),
  ]);
  process.stdin.once("end", () => process.exit(0));
  const link = Duplex.from({ readable: process.stdin, writable: process.stdout });
  supervise(link, (command) => startNested(command, config), false);
}

async function builtin(): Promise<void> {
  // Node would open its debugger at this signal, and so let a command act as the agent.
  process.on("SIGUSR1", () => undefined);
  const result = await (await import("./builtin/agent.js")).runBuiltin(await text(process.stdin));
  // Exits at once, since a background command may still hold a pipe.
  process.stdout.write(`${JSON.stringify(result)}\n`, () => process.exit(result.exit_status === "Submitted" ? 0 : 1));
}

const jsonInput = async (): Promise<unknown> => JSON.parse(await text(process.stdin));

const ROLES: Readonly<Record<string, (argument: string) => Promise<void>>> = {
  supervise: superviseOnStdio,
  "supervise-remote": async (config) =>
    (await import("./supervisor/remote.js")).superviseRemotely(remoteConfigSchema.parse(JSON.parse(config))),
  attach: async () => (await import("./supervisor/remote.js")).attach(),
  "write-files": async () =>
    (await import("./supervisor/write-files.js")).writeFiles(filesSchema.parse(await jsonInput())),
  snapshot: async () => (await import("./files/snapshot.js")).takeSnapshot(watchSchema.parse(await jsonInput())),
  collect: async (maxBytes) => {
    process.stdout.write(JSON.stringify((await import("./files/collect.js")).collectChanges(Number(maxBytes))));
  },
  apply: async () => (await import("./files/apply.js")).applyChanges(changesSchema.parse(await jsonInput())),
  restore: async () => {
    const protection = protectionSchema.parse(await jsonInput());
    process.stdout.write(JSON.stringify((await import("./files/restore.js")).restoreProtected(protection)));
  },
  "list-guarded": async () => {
    process.stdout.write(JSON.stringify((await import("./files/restore.js")).listGuarded()));
  },
  lend: async () => {
    const digests = digestsSchema.parse(await jsonInput());
    process.stdout.write(JSON.stringify((await import("./files/lend.js")).lendFiles(digests)));
  },
  builtin,
};

async function main([role = "", argument = ""]: string[]): Promise<void> {
  if (process.env[IMAGE_NODE_OPTIONS]) process.env.NODE_OPTIONS = process.env[IMAGE_NODE_OPTIONS];
  delete process.env[IMAGE_NODE_OPTIONS];
  if (!Object.hasOwn(ROLES, role)) throw new Error(`the role must be one of ${Object.keys(ROLES).join(", ")}`);
  await ROLES[role]?.(argument);
}

main(process.argv.slice(2)).catch((error: unknown) => {
  console.error(String(error));
  process.exit(1);
});
