// A service's runners: who may join, whose lease has run out, and what each has said.
import { isDeepStrictEqual } from "node:util";
import { ApiError } from "../../common/http/errors.js";
import { shuttingDown } from "../../common/http/server.js";
import { log } from "../../common/log.js";
import { Lessons } from "../task/lessons.js";
import { Owners } from "./owners.js";
import {
  type Ending,
  type Joining,
  type Played,
  RENEWALS_PER_LEASE,
  type Renewal,
  type Report,
  unplayed,
  type Welcome,
} from "./protocol.js";
import { RemoteRunner, TICKS_PER_LEASE } from "./remote-runner.js";
import { Seats } from "./seats.js";

export interface FleetOptions {
  readonly store: string;
  readonly terms: Joining["terms"];
  readonly welcome: Welcome;
}

export interface FleetStatus {
  readonly runners: Record<"working" | "draining" | "late" | "resting", number>;
  /** Of the runners that take work. */
  readonly places: number;
  readonly leased: number;
  readonly lapses: number;
}

function differences(ours: Joining["terms"], theirs: Joining["terms"]): string[] {
  const shown = (value: unknown): string => JSON.stringify(value ?? null);
  return [...new Set([...Object.keys(ours), ...Object.keys(theirs)])]
    .filter((key) => !isDeepStrictEqual(JSON.parse(shown(ours[key])), theirs[key] ?? null))
    .map((key) => `${key} is ${shown(theirs[key])} on the runner and ${shown(ours[key])} on the service`);
}

export class Fleet {
  private readonly runners = new Map<string, RemoteRunner>();
  readonly seats = new Seats(this.runners);
  private readonly owners: Owners;
  private readonly lessons = new Lessons();
  private readonly leaseMs: number;
  private readonly ticker: NodeJS.Timeout;
  private lapses = 0;
  private closed = false;

  constructor(private readonly options: FleetOptions) {
    this.owners = new Owners(options.store, this.runners);
    this.leaseMs = options.welcome.lease_s * 1000;
    this.ticker = setInterval(() => this.tick(), this.leaseMs / TICKS_PER_LEASE).unref();
  }

  join(joining: Joining): Welcome {
    if (this.closed) throw shuttingDown();
    const runner = new RemoteRunner(joining);
    const unlike = differences(this.options.terms, joining.terms).join("; ");
    if (unlike) {
      log.warn(`the runner ${runner.name} is refused, since ${unlike}`);
      throw new ApiError("conflict", `its episodes would not be like the others: ${unlike}`);
    }
    // An id whose lease has ended must not come back: its sandboxes are being removed, and its attempts' numbers reused.
    if (!this.runners.has(joining.runner) && !this.owners.has(joining.runner)) this.runners.set(joining.runner, runner);
    return this.options.welcome;
  }

  /** Gives the JSON of its orders. With none, it waits until the next renewal is due. */
  renew({ runner: id, after }: Renewal, gone: AbortSignal): Promise<string> {
    const runner = this.find(id);
    const [isNew, tookWork] = [runner.state === "joined", runner.takesWork];
    runner.renew(after);
    if (isNew) {
      runner.teach(this.lessons.all);
      this.owners.add(runner);
      this.owners.assign();
      const message = `The runner ${runner.name} has joined, with ${runner.capacity} places.`;
      log.write({ level: "info", event: "runner_joined", message, fields: { runner: runner.name } });
    }
    if (!tookWork) this.seats.fill();
    return runner.nextOrders(this.leaseMs / RENEWALS_PER_LEASE, gone);
  }

  report(report: Report): void {
    const runner = this.find(report.runner);
    runner.hear(report);
    for (const { owner, worked } of report.reaps) this.owners.reaped(owner, runner, worked);
    const news = this.lessons.add(report.lessons);
    if (news.length > 0) for (const each of this.runners.values()) each.teach(news);
    if (report.state !== "gone") return;
    this.remove(runner, unplayed("runner_lost", `the runner ${runner.name} has left`));
    this.owners.remove(report.runner);
    const message = `The runner ${runner.name} has left.`;
    log.write({ level: "info", event: "runner_left", message, fields: { runner: runner.name } });
  }

  end({ runner, attempt, played }: Ending): void {
    this.find(runner).end(attempt, played);
  }

  status(): FleetStatus {
    const runners = { working: 0, draining: 0, late: 0, resting: 0 };
    let [places, leased] = [0, 0];
    for (const runner of this.runners.values()) {
      if (runner.state === "joined") continue;
      runners[
        runner.state === "draining" ? "draining" : !runner.takesWork ? "late" : runner.isResting ? "resting" : "working"
      ]++;
      if (runner.takesWork) places += runner.capacity;
      leased += runner.leased;
    }
    return { runners, places, leased, lapses: this.lapses };
  }

  /** Ends every lease. The runners end their sandboxes when they hear of it, and wait for the next service. */
  close(): void {
    this.closed = true;
    clearInterval(this.ticker);
    for (const runner of this.runners.values()) this.remove(runner, unplayed("cancelled", "the service has stopped"));
  }

  /** This is the fence: nothing that a runner says counts once its lease has ended. */
  private find(id: string): RemoteRunner {
    const runner = this.runners.get(id);
    if (!runner) throw new ApiError("not_found", "this runner has no lease: it ran out, or the service has stopped");
    return runner;
  }

  private tick(): void {
    for (const runner of this.runners.values()) if (++runner.silentTicks > TICKS_PER_LEASE) this.lapse(runner);
    this.owners.assign();
    this.seats.fill();
  }

  private lapse(runner: RemoteRunner): void {
    const { name, leased, state } = runner;
    const silence = `${name} has not renewed its lease for ${this.options.welcome.lease_s} s`;
    this.remove(runner, unplayed("runner_lost", `the runner ${silence}`));
    if (state === "joined") return;
    this.lapses++;
    log.alarm(`The runner ${silence}, so its ${leased} attempts go to others.`, { runner: name });
  }

  private remove(runner: RemoteRunner, ending: Played): void {
    this.runners.delete(runner.joining.runner);
    runner.endLease(ending);
  }
}
