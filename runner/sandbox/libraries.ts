// The shared libraries that a program of this machine needs, to run it in a sandbox.
import { posix } from "node:path";
import { runProgram } from "../../common/files.js";
import { isWithin } from "../task/fields.js";

/** Where a system keeps its own programs and libraries. */
export const SYSTEM = ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32"];

export interface Library {
  /** What the program asks for. The loader can have none. */
  readonly name: string | undefined;
  readonly path: string;
}

export const fileNameOf = ({ name, path }: Library): string => posix.basename(name ?? path);

/** With its loader. */
export async function librariesOf(program: string): Promise<Library[]> {
  const { stdout } = await runProgram("ldd", [program]);
  return Array.from(stdout.matchAll(/^\s*(?:(\S+) => )?(\/.+) \(0x/gm), ([, name, path = ""]) => ({ name, path }));
}

/** Those of our own Node that are outside the system's folders, as conda's are. */
export async function nodeLibraries(): Promise<Library[]> {
  const all = await librariesOf(process.execPath).catch(() => []);
  return all.filter(({ name, path }) => name && !SYSTEM.some((folder) => isWithin(posix.normalize(path), folder)));
}
