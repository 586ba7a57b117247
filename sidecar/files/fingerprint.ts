// What of a file or folder counts in the state of an agent's work: all that two runs of the same commands leave alike.
import { isUtf8 } from "node:buffer";
import { createHash } from "node:crypto";
import * as fs from "node:fs";
import { withoutNoise } from "../link/noise.js";
import { orNothing } from "../system/or-nothing.js";
import { raw, toText } from "./tree.js";

/** A larger text is taken as it is, since finding its noise would hold up the relay. */
const MAX_TEXT_BYTES = 128 * 2 ** 10;
/** So much is read of each end of a file. What lies between counts only by its size. */
const END_BYTES = 4 * 2 ** 20;

/** Names of what programs keep for themselves, and fill with times or with names of their own choice. */
const NOT_WORK = new RegExp(
  `^(${[
    String.raw`\.(git|hg|svn)`,
    "node_modules|(site|dist)-packages",
    String.raw`__pycache__|.*\.py[co]`,
    String.raw`\.(.*[._-])?cache|\.(eslint|stylelint)cache|.*\.tsbuildinfo`,
    String.raw`\.(hypothesis|tox|nox|gradle|npm|nyc_output|coverage(\..*)?)`,
    String.raw`CMakeFiles|\.ninja_(log|deps)|surefire-reports|maven-status`,
  ].join("|")})$`,
);
/** https://bford.info/cachedir/ */
const CACHE_TAG = "CACHEDIR.TAG";

/** The first bytes of gzip, zip, bzip2, xz, zstd, 7z, ar, PDF and tar, which hold times, and of a core dump. */
const HOLDS_TIMES =
  // biome-ignore lint/suspicious/noControlCharactersInRegex: they are binary formats
  /^(\x1f\x8b|PK\x03\x04|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|!<arch>\n|%PDF-|.{257}ustar[\0 ]|\x7fELF.{12}\x04\0)/s;

export const isWork = (name: string): boolean => !NOT_WORK.test(name);

export const isCache = (names: readonly string[]): boolean => names.includes(CACHE_TAG);

/** The agent can have put a link, a pipe or a device in the file's place since `stats`. */
function endsOf(path: string, { size }: fs.Stats): Buffer | undefined {
  const { O_RDONLY, O_NOFOLLOW, O_NONBLOCK, O_NOCTTY, O_NOATIME } = fs.constants;
  const open = (more = 0): number => fs.openSync(raw(path), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | more);
  // Only a file's owner and root can read it without a trace.
  const file = orNothing(() => open(O_NOATIME)) ?? open();
  try {
    if (!fs.fstatSync(file).isFile()) return undefined;
    const bytes = Buffer.allocUnsafe(Math.min(size, 2 * END_BYTES));
    const first = fs.readSync(file, bytes, 0, Math.min(size, END_BYTES), 0);
    const rest = bytes.length - first;
    return bytes.subarray(0, first + (rest && fs.readSync(file, bytes, first, rest, size - rest)));
  } finally {
    fs.closeSync(file);
  }
}

function contentOf(path: string, stats: fs.Stats): (string | Buffer)[] {
  if (stats.isSymbolicLink())
    return [withoutNoise(toText(orNothing(() => fs.readlinkSync(raw(path), "latin1")) ?? ""))];
  if (!stats.isFile()) return [];
  const bytes = orNothing(() => endsOf(path, stats));
  if (!bytes) return [`unread ${stats.size}`];
  if (HOLDS_TIMES.test(bytes.toString("latin1", 0, 512))) return ["archive"];
  const isText = stats.size <= MAX_TEXT_BYTES && !bytes.includes(0) && isUtf8(bytes);
  return isText ? ["text ", withoutNoise(bytes.toString())] : [`bytes ${stats.size} `, bytes];
}

/** A digest of the kind, the permissions and the content. */
export function fingerprintOf(path: string, stats: fs.Stats): string {
  const hash = createHash("sha256").update(`${stats.mode} `);
  for (const part of contentOf(path, stats)) hash.update(part);
  return hash.digest("hex").slice(0, 32);
}
