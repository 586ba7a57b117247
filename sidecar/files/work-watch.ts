// Says at each model call what has changed in the agent's folders since it began. It runs in the supervisor, so it only
// reads, follows no link, and works in short slices.
import { createHash } from "node:crypto";
import { readdirSync, type Stats } from "node:fs";
import { setImmediate } from "node:timers/promises";
import { withoutNoise } from "../link/noise.js";
import {
  MAX_FIRST_LOOK_MS,
  MAX_LISTED_CHARS,
  MAX_LISTED_PATHS,
  MAX_LOOK_MS,
  type WorkSpec,
  type WorkState,
} from "../link/protocol.js";
import { orNothing } from "../system/or-nothing.js";
import { fingerprintOf, isCache, isWork } from "./fingerprint.js";
import { destinationOf } from "./links.js";
import { isInside, isReadOnlyMount, lstat, raw, stampOf, toBytePath, toText } from "./tree.js";

export const MAX_ENTRIES = 50_000;
/** A folder is listed in one piece. One of this size has more names than that, or had. */
const MAX_FOLDER_BYTES = 16 * 2 ** 20;
const SLICE_MS = 5;
/** After so many looks in a row that were past a bound, no call waits for another. */
const MAX_MISSES = 3;
/** A file's times move in ticks, so one that was written this lately can be written again with the same stamp. */
const TICK_MS = 50;
const DELETED = "0".repeat(32);

interface Change {
  /** Undefined where it cannot be relied on. */
  readonly stamp: string | undefined;
  /** The path as the agent has it, without noise. Several files can have one. */
  readonly name: string;
  readonly fingerprint: string;
}

const digestOf = (parts: readonly string[]): string => createHash("sha256").update(parts.join("\0")).digest("hex");

export class WorkWatch {
  private readonly folders: readonly string[];
  private readonly workdir: string;
  private readonly home: string;
  /** By byte path: how the agent found it, and the last walk that saw it. */
  private readonly found = new Map<string, { readonly stamp: string; walk: number }>();
  private readonly changes = new Map<string, Change>();
  private byName = new Map<string, string>();
  private state: WorkState = { digest: digestOf([]).slice(0, 32), step: 0, count: 0, latest: [] };
  private walks = 0;
  private misses = 0;
  private running: Promise<unknown> = Promise.resolve();
  private waiting: Promise<WorkState | undefined> | undefined;

  private constructor(
    spec: WorkSpec,
    private readonly root: string,
  ) {
    const here = (path: string): string => root + (destinationOf(toBytePath(path), root) ?? "/");
    [this.workdir, this.home] = [here(spec.workdir), here(spec.home)];
    this.folders = [...new Set([this.workdir, ...spec.writable.map(here)])];
  }

  /** `root` is where the supervisor has the agent's `/`. Gives nothing where the folders are past the bounds. */
  static async begin(spec: WorkSpec, root = ""): Promise<WorkWatch | undefined> {
    const watch = new WorkWatch(spec, root);
    if (watch.folders.includes(`${root}/`)) return undefined;
    const see = (path: string, stats: Stats): unknown => watch.found.set(path, { stamp: stampOf(stats), walk: 0 });
    return (await watch.walk(MAX_FIRST_LOOK_MS, see)) ? watch : undefined;
  }

  /** The calls that come during a look share the next one. */
  read(): Promise<WorkState | undefined> {
    this.waiting ??= this.running.then(() => {
      this.waiting = undefined;
      return this.look();
    });
    this.running = this.waiting;
    return this.waiting;
  }

  private async look(): Promise<WorkState | undefined> {
    if (this.misses >= MAX_MISSES) return undefined;
    const walk = ++this.walks;
    const changed = new Set<string>();
    const isWhole = await this.walk(MAX_LOOK_MS, (path, stats) => {
      const [found, stamp] = [this.found.get(path), stampOf(stats)];
      if (found) found.walk = walk;
      if (found?.stamp === stamp) return;
      changed.add(path);
      if (this.changes.get(path)?.stamp === stamp) return;
      const isSettled = Date.now() - stats.ctimeMs > TICK_MS;
      this.note(path, isSettled ? stamp : undefined, fingerprintOf(path, stats));
    });
    this.misses = isWhole ? 0 : this.misses + 1;
    if (!isWhole) return undefined;
    for (const [path, found] of this.found) {
      if (found.walk === walk) continue;
      changed.add(path);
      this.note(path, undefined, DELETED);
    }
    for (const path of this.changes.keys()) if (!changed.has(path)) this.changes.delete(path);
    return this.summarize();
  }

  private note(path: string, stamp: string | undefined, fingerprint: string): void {
    const name = this.changes.get(path)?.name ?? withoutNoise(toText(path.slice(this.root.length)));
    this.changes.set(path, { stamp, name, fingerprint });
  }

  private summarize(): WorkState {
    const [before, now] = [this.byName, new Map<string, string>()];
    const sorted = [...this.changes.values()].sort((a, b) => (a.fingerprint < b.fingerprint ? -1 : 1));
    for (const { name, fingerprint } of sorted) {
      const namesake = now.get(name);
      now.set(name, namesake ? digestOf([namesake, fingerprint]) : fingerprint);
    }
    const latest = [...new Set([...before.keys(), ...now.keys()])].filter((name) => before.get(name) !== now.get(name));
    if (latest.length === 0) return this.state;
    const workdir = toText(this.workdir.slice(this.root.length));
    const listed = (name: string): [string, string] => [
      (isInside(name, workdir) ? name.slice(workdir.length + 1) : name).slice(0, MAX_LISTED_CHARS),
      (now.get(name) ?? DELETED).slice(0, 6),
    ];
    this.byName = now;
    this.state = {
      digest: digestOf([...now.keys()].sort().map((name) => `${now.get(name)} ${name}`)).slice(0, 32),
      step: this.state.step + 1,
      count: latest.length,
      latest: latest.sort().slice(0, MAX_LISTED_PATHS).map(listed),
    };
    return this.state;
  }

  /** Gives whether it saw everything within the bounds. */
  private async walk(maxMs: number, see: (path: string, stats: Stats) => void): Promise<boolean> {
    const deadline = performance.now() + maxMs;
    const left = this.folders.map((path): [string, Stats | undefined] => [path, undefined]);
    let [entries, restAt] = [0, performance.now() + SLICE_MS];
    for (let next = left.pop(); next; next = left.pop()) {
      if (performance.now() > restAt) {
        await setImmediate();
        restAt = performance.now() + SLICE_MS;
        if (restAt > deadline) return false;
      }
      const [path, parent] = next;
      const stats = orNothing(() => lstat(path));
      if (!stats || (parent && isReadOnlyMount(path, stats, parent))) continue;
      if (stats.isDirectory() && stats.size > MAX_FOLDER_BYTES) return false;
      const names = (stats.isDirectory() && orNothing(() => readdirSync(raw(path), "latin1"))) || [];
      if (parent && isCache(names)) continue;
      entries += names.length;
      if (entries > MAX_ENTRIES) return false;
      see(path, stats);
      for (const name of names) if (this.counts(path, name)) left.push([`${path}/${name}`, stats]);
    }
    return true;
  }

  /** An agent keeps its own records in the home folder's hidden files. */
  private counts(folder: string, name: string): boolean {
    return (
      isWork(name) && !(folder === this.home && name.startsWith(".")) && !this.folders.includes(`${folder}/${name}`)
    );
  }
}
