// Shell text for services that take no command at creation, and run ours through a root daemon inside the sandbox.

import { createHash } from "node:crypto";
import { readFile } from "node:fs/promises";
import { basename } from "node:path";
import { quoted } from "../../../common/escape.js";
import { packageFile } from "../../../common/files.js";
import type { AgentNeeds } from "../provider.js";
import { SIDECAR_COMMAND, SIDECAR_FOLDER } from "./backend.js";

const [NODE, BUNDLE] = SIDECAR_COMMAND;

export const nodeScript = (code: string, argument: string): string => `${NODE} -e ${quoted(code)} ${quoted(argument)}`;

/** Succeeds where the sidecar is this build's. */
export async function holdsOurSidecar(): Promise<string> {
  const digest = createHash("sha256")
    .update(await readFile(packageFile("dist/sidecar.cjs")))
    .digest("hex");
  return `[ -x ${NODE} ] && [ "$(sha256sum 2>/dev/null <${BUNDLE})" = '${digest}  -' ]`;
}

/** Succeeds where Dockerfile.tool's record names this preset: its very build, unless it is for another architecture. */
export function holdsPreset({ folder, name }: AgentNeeds): string {
  const says = (key: string, value = ""): string =>
    `grep -qsF ${quoted(`"${key}":${JSON.stringify(value)}`)} ${SIDECAR_FOLDER}/contents.json`;
  return `{ ${says("build", basename(folder))} || { ! ${says("arch", process.arch)} && ${says("preset", name)}; }; }`;
}

const ASK_WITHOUT_A_TOKEN = `
for (const [name, url] of Object.entries(JSON.parse(process.argv[1]))) {
  const fail = (what) => (console.error(name + " " + what + ", so the agent could become root"), process.exit(1));
  require("http").get(url, { agent: false, timeout: 10000 }, (reply) => {
    if (reply.statusCode !== 401 && reply.statusCode !== 403) fail("answers inside the sandbox without a token");
    reply.resume();
  }).on("timeout", () => fail("may be open")).on("error", ({ code }) => code === "ECONNREFUSED" || fail("may be open"));
}`;

/** Fails, and says why, unless each of these loopback URLs is closed or wants a token. They are given by name. */
export const checkLocked = (daemons: Readonly<Record<string, string>>): string =>
  nodeScript(ASK_WITHOUT_A_TOKEN, JSON.stringify(daemons));

/** The process limit binds the agent's user and spares root. Dash calls it -p. */
export const startSupervisor = (command: readonly string[], maxProcesses: number): string =>
  `cd / && { ulimit -u ${maxProcesses} 2>/dev/null || ulimit -p ${maxProcesses}; } && exec ${command.map(quoted).join(" ")}`;
