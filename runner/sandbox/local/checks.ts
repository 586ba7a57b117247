// What the local sandbox cannot honour. It is refused at the start, or it would later pass for the policy's failure.
import { posix } from "node:path";
import type { TaskCheck } from "../../tasks/load.js";
import { isReserved, isWithin, type Mount, WRITABLE } from "./layout.js";

const PAGE_BYTES = 4096;

const overlap = (a: string, b: string): boolean => isWithin(a, b) || isWithin(b, a);

/** `privatePaths` are real paths. */
export function mountProblem(mount: Mount, all: readonly Mount[], privatePaths: readonly string[]): string | null {
  const { source, target } = mount;
  if (privatePaths.some((path) => isWithin(source, path)))
    return `${source} would show the agent its graders or its rewards`;
  if (isReserved(target) || WRITABLE.some((folder) => isWithin(folder, target)))
    return `the sandbox needs ${target} for itself`;
  return all.some((other) => other !== mount && overlap(other.target, target))
    ? `${target} overlaps another mount`
    : null;
}

export function checkLocalTask(mounts: readonly Mount[], diskMb: number): TaskCheck {
  return ({ image, workdir, files, grader, network }) => {
    if (network.length > 0) return "network: the local sandbox has none";
    if (image) return "image: the local sandbox runs on the host's own programs, and cannot use an image";
    if (isReserved(workdir) || mounts.some(({ target }) => isWithin(workdir, target)))
      return `workdir: ${workdir} is read-only in the local sandbox`;

    const written = [...Object.entries(files), ...Object.entries(grader.files)];
    const blocked = written.find(([path]) => mounts.some(({ target }) => overlap(posix.join(workdir, path), target)));
    if (blocked) return `files: a --mount is in the way of ${blocked[0]}`;
    const pages = written.reduce((sum, [, text]) => sum + Math.ceil(Buffer.byteLength(text) / PAGE_BYTES), 0);
    return pages * PAGE_BYTES > diskMb * 2 ** 20
      ? `files: with the grader's, they do not fit in --disk-mb ${diskMb}`
      : null;
  };
}
