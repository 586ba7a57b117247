// Where an export goes. A file is replaced whole or not at all; a pipe or a device is written as it is.
import * as fs from "node:fs";
import { Socket } from "node:net";
import { basename, dirname, isAbsolute, join } from "node:path";
import type { Writable } from "node:stream";
import { setTimeout } from "node:timers/promises";
import { isatty } from "node:tty";
import { randomId } from "../../common/digest.js";
import { InputError, messageOf } from "../../common/errors.js";
import { SESSIONS_FILE } from "../../gateway/store/store.js";
import { SHARD_VERSIONS_FILE } from "../../runner/gateways/shard-versions.js";
import { LEDGER_FILE } from "../../runner/ledger/ledger.js";

export interface Output {
  readonly stream: Writable;
  readonly isTerminal: boolean;
  /** Call it once the stream has ended well. */
  commit(): void;
  /** Discards what was not committed, where that can be done. */
  close(): void;
}

const DATABASE_SUFFIXES = ["", "-wal", "-shm", "-journal", ".lock"];
const STORE_FILES = [
  "admin.key",
  "owner.id",
  SHARD_VERSIONS_FILE,
  ...[SESSIONS_FILE, LEDGER_FILE].flatMap((name) => DATABASE_SUFFIXES.map((suffix) => name + suffix)),
];
const DESCRIPTOR_PATH = /^\/(dev|proc\/\d+)\/fd\/\d+$/;
const FIFO_POLL_MS = 50;

const statOf = (path: string): fs.Stats | undefined => fs.statSync(path, { throwIfNoEntry: false });
const isSameFile = (a: fs.Stats | undefined, b: fs.Stats | undefined): boolean =>
  a !== undefined && a.dev === b?.dev && a.ino === b.ino;

/** Follows links, also to a file that does not exist yet. It stops at a descriptor, which names a file already open. */
function targetOf(path: string): string {
  const real = join(fs.realpathSync.native(dirname(path)), basename(path));
  if (DESCRIPTOR_PATH.test(real) || !fs.lstatSync(real, { throwIfNoEntry: false })?.isSymbolicLink()) return real;
  const link = fs.readlinkSync(real);
  return targetOf(isAbsolute(link) ? link : `${dirname(real)}/${link}`);
}

function belongsToStore(target: string, store: string): boolean {
  if (STORE_FILES.includes(basename(target)) && isSameFile(statOf(dirname(target)), statOf(store))) return true;
  return STORE_FILES.some((name) => isSameFile(statOf(target), statOf(join(store, name))));
}

function standardOutput(): Output {
  return { stream: process.stdout, isTerminal: isatty(1), commit() {}, close() {} };
}

function inPlace(stream: Writable, isTerminal: boolean): Output {
  return { stream, isTerminal, commit() {}, close: () => void stream.destroy() };
}

/** Never blocks, neither for a reader to come nor for it to read, since a blocked thread would outlast Ctrl-C. */
async function fifo(path: string, cancel: AbortSignal): Promise<Output> {
  for (;;) {
    try {
      const fd = fs.openSync(path, fs.constants.O_WRONLY | fs.constants.O_NONBLOCK);
      return inPlace(new Socket({ fd, readable: false }), false);
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code !== "ENXIO") throw error;
      await setTimeout(FIFO_POLL_MS, null, { signal: cancel });
    }
  }
}

function replacement(target: string, previous: fs.Stats | undefined): Output {
  fs.accessSync(dirname(target), fs.constants.W_OK);
  if (previous) fs.accessSync(target, fs.constants.W_OK);
  // Hidden and with no format's extension, so that no glob picks up what `kill -9` leaves.
  const partial = join(dirname(target), `.rollcage-${randomId()}.partial`);
  const fd = fs.openSync(partial, "wx");
  const discard = (): void => fs.rmSync(partial, { force: true });
  // A second Ctrl-C exits with no clean-up.
  process.once("exit", discard);
  if (previous) fs.fchmodSync(fd, previous.mode & 0o777);
  const stream = fs.createWriteStream(partial, { fd, flush: true });
  return {
    stream,
    isTerminal: false,
    commit: () => fs.renameSync(partial, target),
    close() {
      stream.destroy();
      discard();
      process.off("exit", discard);
    },
  };
}

async function openPath(path: string, stores: readonly string[], cancel: AbortSignal): Promise<Output> {
  const previous = statOf(path);
  if (previous?.isDirectory() || path.endsWith("/")) throw new Error(`${path} is a folder; name a file`);
  const target = targetOf(path);
  if (stores.some((store) => belongsToStore(target, store))) throw new Error(`${path} is a file of the store itself`);
  if (isSameFile(previous, fs.fstatSync(1))) return standardOutput();
  if (previous?.isFIFO()) return fifo(path, cancel);
  if (!DESCRIPTOR_PATH.test(target) && (!previous || previous.isFile())) return replacement(target, previous);
  const fd = fs.openSync(path, "a");
  return inPlace(fs.createWriteStream(path, { fd }), isatty(fd));
}

export async function openOutput(
  path: string | undefined,
  stores: readonly string[],
  cancel: AbortSignal,
): Promise<Output> {
  if (path === undefined) return standardOutput();
  return openPath(path, stores, cancel).catch((error: unknown) => {
    throw new InputError(`--out: ${messageOf(error)}`);
  });
}
