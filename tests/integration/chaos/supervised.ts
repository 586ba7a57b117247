import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { onTestFinished } from "vitest";
import { startCli } from "../../support/cli.js";
import { fillDisk } from "../../support/disk.js";

const FULL = /disk is full|ENOSPC|disk I\/O error/;
const LONGEST_DOWN_MS = 1500;

/** A real `rollcage serve` on a small disk of its own, which is started again whenever it ends. */
export class Supervised {
  kills = 0;
  /** The times that it ran out of disk. */
  fills = 0;
  /** Rejects at an end that neither a kill nor a full disk explains. */
  readonly life: Promise<void>;
  isFull = false;
  private isStopped = false;
  private sawFullDisk = false;

  constructor(name, port, flags, random) {
    this.name = name;
    this.url = `http://127.0.0.1:${port}`;
    this.store = join(process.env.CHAOS_DISKS, name);
    onTestFinished(() => this.stop());
    this.life = this.keepAlive(["serve", "--port", String(port), "--store", this.store, ...flags], random);
  }

  async kill() {
    for (;;) {
      const { child, ended } = this.current;
      if (child.kill("SIGKILL")) await ended;
      else if (await sleep(50, !this.isStopped)) continue;
      if (this.isStopped || child.signalCode === "SIGKILL") break;
    }
    this.kills++;
  }

  /** SQLite reuses its log's space for a while, so the disk stays full until a write has failed, and a little longer. */
  async fillDisk(giveUp) {
    const free = fillDisk(this.store);
    [this.isFull, this.sawFullDisk] = [true, false];
    while (!this.sawFullDisk && !giveUp.aborted) await sleep(50);
    this.fills += Number(this.sawFullDisk);
    await sleep(2000);
    free();
    this.isFull = false;
  }

  async stop() {
    this.isStopped = true;
    this.current.child.kill("SIGTERM");
    await this.life;
  }

  private async keepAlive(args, random) {
    while (!this.isStopped) {
      this.current = startCli(args);
      this.current.child.stderr.on("data", (text) => {
        this.sawFullDisk ||= FULL.test(text);
      });
      const { code, stderr } = await this.current.ended;
      const lastWords = stderr.trim().split("\n").slice(-30).join("\n");
      const isRefusal = FULL.test(stderr.match(/^rollcage: .*/m)?.[0]);
      const isExpected = this.current.child.signalCode === "SIGKILL" || isRefusal || (this.isStopped && code === 0);
      if (!isExpected) throw new Error(`${this.name} ended with ${code}: ${lastWords}`);
      await sleep(LONGEST_DOWN_MS * random());
    }
  }
}
