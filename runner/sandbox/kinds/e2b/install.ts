// Makes a fresh sandbox fit for an agent: the sidecar is in it, and the ways to root that E2B builds in are shut.

import { buffer } from "node:stream/consumers";
import { create as createTar } from "tar";
import { once } from "../../../../common/async.js";
import { AGENT_FOLDER, type AgentNeeds } from "../../provider.js";
import { CreationRefused, SIDECAR_FOLDER } from "../../remote/backend.js";
import { checkLocked, holdsOurSidecar, holdsPreset } from "../../remote/guest.js";
import { portableSidecar } from "../../remote/runtime.js";
import { CommandExitError, type Sandbox } from "./sdk.js";
import { VARIABLES_FILE, variablesIn } from "./template.js";

/** The SDK would give up after 60 s, which uploads that share a slow line exceed. */
const STEP_TIMEOUT_MS = 600_000;
const UPLOAD = "/rollcage.tgz";

const LOCK_DOWN = [
  // Root and `user` have empty passwords, for su and for sshd.
  "[ ! -e /etc/shadow ] || sed -i 's/^\\([^:]*\\)::/\\1:!:/' /etc/shadow",
  // It is open to all and leads the PATH, so the agent could replace the grader's programs.
  "[ ! -d /usr/local ] || find /usr/local ! -type l -perm -002 -exec chmod go-w {} +",
  // The code interpreter's templates run these as root.
  "systemctl stop code-interpreter jupyter 2>/dev/null || true",
  checkLocked({
    envd: "http://127.0.0.1:49983/envs",
    "the code interpreter on port 49999": "http://127.0.0.1:49999/contexts",
    "Jupyter on port 8888": "http://127.0.0.1:8888/api/kernels",
  }),
].join("\n");

async function asRoot(sandbox: Sandbox, script: string, signal: AbortSignal): Promise<string> {
  try {
    const options = { user: "root", cwd: "/", timeoutMs: STEP_TIMEOUT_MS, signal };
    return (await sandbox.commands.run(`set -e\n${script}`, options)).stdout;
  } catch (error) {
    if (!(error instanceof CommandExitError) || error.exitCode < 0) throw error;
    throw new CreationRefused(`the template cannot be used: ${error.stderr.trim().slice(-500) || error.message}`);
  }
}

/** A folder of this machine, packed once, and only if some template lacks it. */
function uploaderOf(source: () => Promise<string>, target: string) {
  const packed = once(
    async () => new Blob([await buffer(createTar({ cwd: await source(), gzip: { level: 1 }, portable: true }, ["."]))]),
  );
  return async (sandbox: Sandbox, signal: AbortSignal): Promise<void> => {
    await sandbox.files.write(UPLOAD, await packed(), { user: "root", requestTimeoutMs: STEP_TIMEOUT_MS, signal });
    const unpack = `rm -rf ${target}; mkdir ${target}; tar -xzof ${UPLOAD} -C ${target}; rm ${UPLOAD}`;
    await asRoot(sandbox, `${unpack}; chmod -R a+rX,go-w ${target}`, signal);
  };
}

/** The installer gives the variables that the template has recorded. */
export async function createInstaller(
  agent: AgentNeeds | undefined,
): Promise<(sandbox: Sandbox, signal: AbortSignal) => Promise<string[]>> {
  const uploadSidecar = uploaderOf(portableSidecar, SIDECAR_FOLDER);
  const uploadPreset = agent && uploaderOf(async () => agent.folder, AGENT_FOLDER);
  const survey = `if ${await holdsOurSidecar()}; then echo has-sidecar; if ${agent ? holdsPreset(agent) : "true"}; then echo has-preset; fi; fi`;
  return async (sandbox, signal) => {
    const found = await asRoot(sandbox, survey, signal);
    if (!found.includes("has-sidecar")) await uploadSidecar(sandbox, signal);
    if (!found.includes("has-preset")) await uploadPreset?.(sandbox, signal);
    // What a login shell's profile prints comes before the first NUL.
    const print = `printf '\\0'; [ ! -e ${VARIABLES_FILE} ] || cat ${VARIABLES_FILE}`;
    const printed = await asRoot(sandbox, `${LOCK_DOWN}\n${print}`, signal);
    return variablesIn(printed.slice(printed.indexOf("\0")));
  };
}
