// A task's environment/ folder, as an image with files and setup.
import { posix } from "node:path";
import { quoted } from "../../../common/escape.js";
import type { TaskFiles } from "../../task/fields.js";
import { Build, checkHonoured, NEVER_HONOURED, STAGED } from "./build.js";
import type { HarborConfig } from "./config.js";
import { CONTEXT_FOLDER, listContext } from "./context.js";
import { DOCKERFILE, type Instruction, readInstructions, type Variables } from "./dockerfile.js";
import { Refusal, type TaskFolder, toTaskFile } from "./folder.js";

export interface Environment {
  readonly image: string | null;
  /** Null when only the image knows it. */
  readonly workdir: string | null;
  readonly writable: readonly string[];
  readonly files: TaskFiles;
  readonly setup: readonly string[];
  readonly env: Variables;
  readonly needsNetwork: boolean;
}

const PLAIN = { writable: [], files: {}, setup: [], env: new Map(), needsNetwork: false };
const COMPOSE_FILE = `${CONTEXT_FOLDER}/docker-compose.yaml`;
/** These stay root's, with all that is in them. */
const SYSTEM = /^\/(s?bin|boot|dev|etc|lib\w*|proc|run|sys|usr|var\/run|rollcage)(\/|$)/;
/** These stay as they are, and a folder in them can be the task's own. */
const SHARED = /^\/(home|media|mnt|opt|root|srv|tmp|var(\/(backups|cache|lib|log|spool|tmp))?)?$/;

/** The path and its parents, as far as they are the task's own. The outermost is last. */
const ownFolders = (path: string): string[] =>
  SYSTEM.test(path) || SHARED.test(path) ? [] : [path, ...ownFolders(posix.dirname(path))];

async function translated(folder: TaskFolder, instructions: Instruction[], given?: string): Promise<Environment> {
  const build = new Build(folder, await listContext(folder));
  for (const instruction of instructions) await build.apply(instruction);
  if (build.image === null) throw new Refusal(DOCKERFILE, null, "has no FROM");
  const workdir = given ?? build.workdir;
  const writable = [...new Set(build.folders.flatMap((path) => ownFolders(path).slice(-1)))];
  const hasFiles = Object.keys(build.files).length > 0;
  const premade = [...new Set([...ownFolders(workdir ?? "/"), ...writable])];
  const setup = [
    ...(hasFiles ? [`held=$(mktemp -d) && staged=$held/files && mv ${STAGED} "$staged" || exit`] : []),
    "cd /",
    // The sandbox has made these, and a build would not find them yet.
    ...premade.map((path) => `rmdir ${quoted(path)} 2>/dev/null`),
    '[ "$(id -u)" != 0 ] || export HOME=/root',
    ...build.steps,
    ...(hasFiles ? ['rm -rf "$held"'] : []),
    `mkdir -p ${quoted(workdir ?? "/")} || exit`,
  ];
  const { image, files, env, runsCommands } = build;
  return { image, workdir, writable, files, env, needsNetwork: runsCommands, setup: [`(${setup.join("\n")}) || exit`] };
}

/** The image was built from this Dockerfile, which is the only word on how it starts. */
function workdirOfBuilt(instructions: readonly Instruction[]): string | null {
  const stage = instructions.slice(instructions.findLastIndex(({ name }) => name === "FROM") + 1);
  for (const name of Object.keys(NEVER_HONOURED)) {
    const last = stage.findLast((instruction) => instruction.name === name);
    if (last) checkHonoured(last);
  }
  const paths = stage.flatMap(({ name, text }) => (name === "WORKDIR" ? text : []));
  const isKnown = paths.some((path) => path.startsWith("/")) && !paths.some((path) => /[$"'\\]/.test(path));
  return isKnown ? posix.resolve(...paths) : null;
}

/** With nothing to build, Harbor copies the folder into the work folder. */
async function uploaded(folder: TaskFolder): Promise<Pick<Environment, "files" | "setup">> {
  const files: TaskFiles = {};
  const setup: string[] = [];
  for (const { path, kind } of folder.has(CONTEXT_FOLDER) ? await folder.list(CONTEXT_FOLDER) : [])
    if (kind === "folder") setup.push(`mkdir -p ${quoted(`./${path}`)} || exit`);
    else files[path] = toTaskFile(await folder.file(`${CONTEXT_FOLDER}/${path}`));
  return { files, setup };
}

export async function readEnvironment(
  folder: TaskFolder,
  { docker_image: named, workdir }: HarborConfig["environment"],
): Promise<Environment> {
  if (folder.has(COMPOSE_FILE)) throw new Refusal(COMPOSE_FILE, null, "a sandbox is one container, with no Compose");
  const image = named || null;
  if (!folder.has(DOCKERFILE))
    return { ...PLAIN, ...(await uploaded(folder)), image, workdir: workdir ?? (image ? null : "/workspace") };
  const instructions = readInstructions(await folder.text(DOCKERFILE));
  if (image === null) return translated(folder, instructions, workdir);
  const built = workdirOfBuilt(instructions);
  return { ...PLAIN, image, workdir: workdir ?? built };
}
