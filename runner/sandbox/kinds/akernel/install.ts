// Shell text that makes a fresh sandbox fit for an agent, or says why it is not.
import type { AgentNeeds } from "../../provider.js";
import { SIDECAR_FOLDER } from "../../remote/backend.js";
import { checkLocked, holdsOurSidecar, holdsPreset, nodeScript } from "../../remote/guest.js";

/** A mount shows an image's root, and the sidecar's folder is one level down in it. */
export const IMAGE_MOUNT = "/.rollcage-image";
/** Unless this is set, the runtime in each sandbox runs commands as root for whoever asks on its port. */
export const RUNTIME_TOKEN = "RRT_HTTP_TOKEN";

/** Linux hides a process's environment from other users. A runtime that brings its own /proc may not. */
const LOOK_FOR_THE_TOKEN = `
const fs = require("fs");
process.setgid(65534);
process.setuid(65534);
const read = (path) => { try { return fs.readFileSync(path, "utf8"); } catch { return ""; } };
if (fs.readdirSync("/proc").some((pid) => /^\\d+$/.test(pid) && read("/proc/" + pid + "/environ").includes(process.argv[1] + "="))) {
  console.error("any user can read the runtime's token in /proc, so the agent could become root");
  process.exit(1);
}`;

const orElse = (test: string, complaint: string): string => `${test} || { echo "${complaint}" >&2; exit 1; }`;

export async function installScript(agent: AgentNeeds | undefined): Promise<string> {
  return [
    `set -e; unset ${RUNTIME_TOKEN}`,
    orElse('[ "$(id -u)" = 0 ]', "commands do not run as root"),
    `rm -rf ${SIDECAR_FOLDER}; ln -s ${IMAGE_MOUNT}${SIDECAR_FOLDER} ${SIDECAR_FOLDER}`,
    orElse(await holdsOurSidecar(), "--sidecar-image does not hold the sidecar of this build of Rollcage"),
    agent ? orElse(holdsPreset(agent), "--sidecar-image does not hold this version of the preset") : "",
    checkLocked({ "the runtime on port 50090": "http://127.0.0.1:50090/download" }),
    nodeScript(LOOK_FOR_THE_TOKEN, RUNTIME_TOKEN),
  ].join("\n");
}
