// Which runners can have sandboxes somewhere. The service has no hold on those, so it has a living runner remove them.
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { z } from "zod";
import { InputError, messageOf } from "../../common/errors.js";
import { replaceFile } from "../../common/files.js";
import { tryParseJson } from "../../common/json.js";
import { log } from "../../common/log.js";
import type { RemoteRunner } from "./remote-runner.js";

const OWNERS_FILE = "runners.json";
/** A pod's host name never comes back. */
const MOST_AWAITING_HOST = 256;

const ownerSchema = z.object({
  host: z.string(),
  /** Another machine has reaped it. That is enough for a cluster's sandboxes, and not for a daemon's. */
  awaitsHost: z.boolean(),
});
type Owner = z.output<typeof ownerSchema>;

export class Owners {
  private readonly path: string;
  private readonly owners: Map<string, Owner>;
  private readonly reapers = new Map<string, RemoteRunner>();
  private readonly failedReapers = new Map<string, RemoteRunner>();
  private turn = 0;

  constructor(
    store: string,
    private readonly living: ReadonlyMap<string, RemoteRunner>,
  ) {
    this.path = join(store, OWNERS_FILE);
    const text = existsSync(this.path) ? readFileSync(this.path, "utf8") : "{}";
    const { data } = z.record(z.string(), ownerSchema).safeParse(tryParseJson(text));
    if (!data) throw new InputError(`--store: ${this.path} is damaged; remove it`);
    this.owners = new Map(Object.entries(data));
  }

  has(id: string): boolean {
    return this.owners.has(id);
  }

  /** Before it is given an attempt. */
  add({ joining: { runner, host } }: RemoteRunner): void {
    this.owners.set(runner, { host, awaitsHost: false });
    this.write();
  }

  /** It has ended its own sandboxes. */
  remove(id: string): void {
    if (this.owners.delete(id)) this.write();
  }

  /** Finds a reaper for each lost runner that has none: on its own machine, if there is one. */
  assign(): void {
    const working = [...this.living.values()].filter(({ takesWork }) => takesWork);
    for (const [owner, { host, awaitsHost }] of this.owners) {
      if (this.living.has(owner) || (this.reapers.get(owner)?.state ?? "gone") !== "gone") continue;
      const others = working.filter((each) => each !== this.failedReapers.get(owner));
      const able = others.length > 0 ? others : working;
      const near = able.find(({ joining }) => joining.host === host);
      const reaper = near ?? (awaitsHost ? undefined : able[this.turn++ % able.length]);
      if (!reaper) continue;
      this.reapers.set(owner, reaper);
      reaper.order({ kind: "reap", owner });
    }
  }

  reaped(id: string, reaper: RemoteRunner, worked: boolean): void {
    const owner = this.owners.get(id);
    if (!owner || this.reapers.get(id) !== reaper) return;
    this.reapers.delete(id);
    if (!worked) return void this.failedReapers.set(id, reaper);
    this.failedReapers.delete(id);
    if (owner.host === reaper.joining.host) this.owners.delete(id);
    else owner.awaitsHost = true;
    const awaiting = [...this.owners].filter(([, { awaitsHost }]) => awaitsHost);
    for (const [old] of awaiting.slice(0, -MOST_AWAITING_HOST)) this.owners.delete(old);
    this.write();
  }

  /** A full disk is the ledger's to report. */
  private write(): void {
    try {
      replaceFile(this.path, JSON.stringify(Object.fromEntries(this.owners)));
    } catch (error) {
      log.warn(`the list of runners cannot be stored: ${messageOf(error)}`);
    }
  }
}
