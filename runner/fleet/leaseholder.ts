// A runner's life: it joins its service, works until the lease ends, and joins again.
import { hostname } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import { Silence } from "../../common/async.js";
import { Cleanup } from "../../common/cleanup.js";
import { randomId } from "../../common/digest.js";
import { InputError, messageOf } from "../../common/errors.js";
import { log } from "../../common/log.js";
import { backoffMs, jittered } from "../../common/retry.js";
import { addSecrets, secretsOfUrl } from "../../common/secrets.js";
import type { LeasedControl } from "../attempt/job.js";
import { GatewayClient } from "../gateways/client.js";
import { withStop } from "../schedule/pool.js";
import type { AttemptResult } from "../task/outcome.js";
import type { Joining, PlayOrder, Welcome } from "./protocol.js";
import { ServiceClient, ServiceRefusal } from "./service-client.js";
import { Shift, type ShiftOptions } from "./shift.js";

const JOIN_TIMEOUT_MS = 10_000;
const FIRST_RETRY_MS = 100;
const LONGEST_RETRY_MS = 2000;

/** Names a runner's present lease, and marks the sandboxes of that lease. */
export class LeaseId {
  value = randomId();

  /** The sandboxes of the last one can be reaped at any time, so none may bear its mark again. */
  replace(): void {
    this.value = randomId();
  }
}

export interface LeaseholderOptions
  extends Pick<ShiftOptions, "stages" | "draining" | "cancel" | "reap" | "lessons" | "learn"> {
  readonly url: string;
  readonly adminKey: string;
  readonly id: LeaseId;
  readonly terms: Joining["terms"];
  play(job: PlayOrder["job"], control: LeasedControl, welcome: Welcome): Promise<AttemptResult>;
}

export class Leaseholder {
  private readonly service: ServiceClient;

  constructor(private readonly options: LeaseholderOptions) {
    this.service = new ServiceClient(options.url, options.adminKey);
  }

  /** Resolves when it is cancelled, or has drained. It rejects if the service refuses it. */
  async work(onJoined: () => void): Promise<void> {
    const { draining, cancel, id } = this.options;
    // What the sandboxes share, such as an image that is being fetched, bears the first id, so no lease may have that.
    id.replace();
    await withStop([draining, cancel], async ({ signal: stop }) => {
      let lastProblem: string | undefined;
      for (let retries = 0; !stop.aborted; ) {
        const cleanup = new Cleanup();
        const problem = await this.holdLease(stop, cleanup, onJoined).finally(() => cleanup.close());
        if (problem === undefined) id.replace();
        else if (problem !== lastProblem && !stop.aborted) log.info(`Waiting for ${problem}`);
        retries = problem === undefined ? 0 : retries + 1;
        lastProblem = problem;
        const restMs = jittered(backoffMs(retries, FIRST_RETRY_MS, LONGEST_RETRY_MS));
        await sleep(restMs, null, { signal: stop }).catch(() => undefined);
      }
    });
  }

  close(): Promise<void> {
    return this.service.close();
  }

  /** Gives what it lacks, if it cannot begin. */
  private async holdLease(stop: AbortSignal, cleanup: Cleanup, onJoined: () => void): Promise<string | undefined> {
    const { service, options } = this;
    const { url, adminKey, id, terms, stages, cancel, play } = options;
    const briefly = <T>(ask: (signal: AbortSignal) => Promise<T>): Promise<T> =>
      new Silence(JOIN_TIMEOUT_MS, () => new Error("it does not answer"), stop).during(ask);
    const joining = { runner: id.value, host: hostname(), pid: process.pid, terms, limits: stages.limits };
    let welcome: Welcome;
    try {
      welcome = await briefly((signal) => service.join(joining, signal));
    } catch (error) {
      if (!(error instanceof ServiceRefusal)) return `the service at ${service.address}: ${messageOf(error)}`;
      throw new InputError(`--service: ${service.address} refuses this runner: ${error.message}`);
    }

    addSecrets(welcome.gateways.flatMap(secretsOfUrl));
    const urls = welcome.gateways.length > 0 ? welcome.gateways : [url];
    const gateways = urls.map((each) => cleanup.own(new GatewayClient(each, adminKey, cancel)));
    // One that cannot reach them would fail every attempt, and the shards would get the blame.
    try {
      await briefly((signal) => Promise.any(gateways.map((each) => each.info(signal))));
    } catch (error) {
      return `a gateway: ${messageOf(error instanceof AggregateError ? error.errors[0] : error)}`;
    }

    const message = `Taking attempts from ${service.address}, up to ${stages.capacity} at once.`;
    log.write({ level: "info", event: "joined", message, fields: { owner: id.value } });
    onJoined();
    await new Shift({
      ...options,
      service,
      id: id.value,
      leaseS: welcome.lease_s,
      async play(order, control) {
        const gateway = welcome.gateways.length > 0 ? gateways.find((each) => each.id === order.gateway) : gateways[0];
        if (!gateway) throw new Error("the service has named a gateway that it did not list");
        // A gateway that hangs must not keep a sandbox after its attempt is cancelled.
        return play(order.job, { ...control, gateway: gateway.until(control.cancel) }, welcome);
      },
    }).work();
    return undefined;
  }
}
