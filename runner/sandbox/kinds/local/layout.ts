// What a local sandbox looks like from inside, as arguments for bubblewrap.

import { existsSync, lstatSync, readdirSync, readlinkSync, realpathSync, statSync } from "node:fs";
import { dirname } from "node:path";
import { INFO_FD } from "../../../../sidecar/link/protocol.js";
import { isWithin } from "../../../task/fields.js";
import { SYSTEM } from "../../libraries.js";
import { AGENT_HOME as HOME } from "../../provider.js";

export const WRITABLE = ["/tmp", "/dev/shm", HOME];
export const SIDECAR = {
  node: "/rollcage/bin/node",
  bundle: "/rollcage/sidecar.cjs",
  bwrap: "/rollcage/bwrap",
  scratch: "/rollcage/run",
};
export const ENV = {
  // The sidecar's Node comes last, so that it never shadows the task's own.
  PATH: "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/rollcage/bin",
  HOME,
  USER: "agent",
  LANG: "C.UTF-8",
};

/** Written afresh, since the host's own would name its users and machines. */
export const ETC_FILES: Readonly<Record<string, string>> = {
  "/etc/passwd": `agent:x:1000:1000::${HOME}:/bin/bash\n`,
  "/etc/group": "agent:x:1000:\n",
  "/etc/hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
};

const RESERVED = [...SYSTEM, "/etc", "/proc", "/dev", "/rollcage"];
/** The parts of /etc that programs need in order to run. The rest can hold secrets. */
const ETC_ENTRY =
  /^(alternatives|ld\.so\..*|localtime|os-release|protocols|services|mime\.types|fonts|terminfo|perl|python3.*|java.*)$/;
const CERTIFICATES = ["/etc/ssl/certs", "/etc/pki/ca-trust", "/etc/pki/tls/certs"];
/** Configuration inside /usr, such as a global npmrc with a token. */
const CONFIG_FOLDERS = ["/usr/etc", "/usr/local/etc"];

export interface Mount {
  readonly source: string;
  readonly target: string;
}

/** Options that older releases of bubblewrap lack. */
export interface Features {
  readonly sizedTmpfs: boolean;
  readonly disableUserns: boolean;
  readonly overlays: boolean;
}

/** A writable folder. */
export type Folder = { readonly path: string } & (
  | { readonly kind: "empty" }
  /** It starts as `lower`, and its changes go to memory that is mounted at `writes`, out of the sandbox's sight. */
  | { readonly kind: "overlay"; readonly lower: string; readonly writes: string }
  /** It is `source` on the host, for a setup whose result is kept. */
  | { readonly kind: "kept"; readonly source: string }
);

export const isReserved = (path: string): boolean => path === "/" || RESERVED.some((folder) => isWithin(path, folder));

export const realPaths = (paths: readonly string[]): string[] => [
  ...new Set(paths.filter((path) => existsSync(path)).map((path) => realpathSync(path))),
];

function show(path: string): string[] {
  const entry = lstatSync(path, { throwIfNoEntry: false });
  if (!entry) return [];
  return entry.isSymbolicLink() ? ["--symlink", readlinkSync(path), path] : ["--ro-bind", path, path];
}

/** Covers each private path that one of the shown folders would reveal. */
function cover(privatePaths: readonly string[], shown: readonly Mount[]): string[] {
  const real = realPaths(privatePaths);
  return shown.flatMap(({ source, target }) => {
    const inside = real.filter((path) => path.startsWith(`${source}/`));
    const outermost = inside.filter((path) => !inside.some((other) => path.startsWith(`${other}/`)));
    return outermost.flatMap((path) => {
      const seen = target + path.slice(source.length);
      return statSync(path).isDirectory() ? ["--tmpfs", seen, "--remount-ro", seen] : ["--ro-bind", "/dev/null", seen];
    });
  });
}

/** The host's programs, read-only. */
export function systemView(privatePaths: readonly string[]): string[] {
  const etc = readdirSync("/etc").filter((name) => ETC_ENTRY.test(name));
  const shown = [...SYSTEM, ...etc.map((name) => `/etc/${name}`), ...CERTIFICATES];
  const system = SYSTEM.map((path) => ({ source: path, target: path }));
  return [...shown.flatMap(show), ...cover([...CONFIG_FOLDERS, ...privatePaths], system)];
}

export function mountView(mount: Mount, privatePaths: readonly string[]): string[] {
  return ["--ro-bind", mount.source, mount.target, ...cover(privatePaths, [mount])];
}

/** The overlay only takes the mount points. It is read-only by the time that anything runs. */
export const imageView = (root: string): string[] => ["--overlay-src", root, "--tmp-overlay", "/"];

/** Parents come first. */
export const writableFolders = (more: readonly string[]): string[] => [...new Set([...WRITABLE, ...more])].sort();

/**
 * All that an episode writes is in memory, so nothing of it outlives its processes. Bubblewrap cannot limit the size
 * of its own temporary overlays, so another bubblewrap around it mounts their memory, with the options in `outer`.
 */
export function writableView(
  folders: readonly Folder[],
  diskMb: number,
  features: Features,
): { outer: string[]; view: string[] } {
  const tmpfs = (path: string, mb: number): string[] => [
    ...(features.sizedTmpfs ? ["--size", String(mb * 2 ** 20)] : []),
    "--tmpfs",
    path,
  ];
  const outer: string[] = [];
  // Files pass through the scratch folder as JSON, in which a byte can take six.
  const view = ["--dev", "/dev", ...tmpfs(SIDECAR.scratch, 6 * diskMb + 64)];
  for (const folder of folders) {
    if (folder.kind === "empty") view.push(...tmpfs(folder.path, diskMb));
    else if (folder.kind === "kept") view.push("--bind", folder.source, folder.path);
    else {
      const [upper, work] = [`${folder.writes}/upper`, `${folder.writes}/work`];
      if (outer.length === 0) outer.push("--tmpfs", dirname(folder.writes));
      outer.push(...tmpfs(folder.writes, diskMb), "--dir", upper, "--dir", work);
      view.push("--overlay-src", folder.lower, "--overlay", upper, work, folder.path);
    }
  }
  return { outer, view };
}

/**
 * Each command gets user and PID namespaces inside the sandbox's own. From there it cannot see, signal or trace the
 * supervisor, and killing the namespace's first process ends all that the command started.
 */
export function commandWrapper(
  { bwrap, shell }: { readonly bwrap: readonly string[]; readonly shell: string },
  features: Features,
  /** For each limit, the ways in which shells spell it. */
  ulimits: readonly (readonly string[])[],
  asInit: boolean,
): string[] {
  // One call each, since a limit above the host's own fails, and must not take the other with it.
  const calls = ulimits.map((spellings) => spellings.map((limit) => `ulimit ${limit} 2>/dev/null`).join(" || "));
  const limited = [...calls, 'exec "$@"'].join("; ");
  return [
    ...bwrap,
    ...["--unshare-user", "--unshare-pid", "--cap-drop", "ALL", "--new-session"],
    ...(features.disableUserns ? ["--disable-userns"] : []),
    ...(asInit ? ["--as-pid-1"] : []),
    ...["--dev-bind", "/", "/", "--proc", "/proc", "--tmpfs", SIDECAR.scratch, "--remount-ro", SIDECAR.scratch],
    ...["--info-fd", String(INFO_FD), "--"],
    ...(ulimits.length > 0 ? [shell, "-c", limited, "limit"] : []),
  ];
}
