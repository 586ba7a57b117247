// Every label takes its values from a fixed list, so the number of series does not grow with the work.
import { Counter, Gauge, Histogram, Registry } from "prom-client";
import { replicaStatusSchema } from "../../gateway/engines/pool/pool.js";
import type { Gateway } from "../../gateway/gateway.js";
import type { CallReport } from "../../gateway/session/services.js";
import type { FleetStatus } from "../../runner/fleet/fleet.js";
import type { Scheduler } from "../../runner/schedule/scheduler.js";
import type { AttemptResult } from "../../runner/task/outcome.js";

type Reading = () => number | Readonly<Record<string, number>>;

const CALL_BUCKETS_S = [0.01, 0.05, 0.25, 1, 2.5, 5, 10, 20, 40, 80, 160, 320, 640, 1280];
const STAGE_BUCKETS_S = [0.1, 0.25, 1, 2.5, 5, 10, 30, 60, 120, 300, 600, 1200, 3600];

export class Metrics {
  private readonly registry = new Registry();
  private readonly calls = this.counter("rollcage_calls_total", "Generations that have ended.", "result");
  private readonly callSeconds = this.histogram(
    "rollcage_call_duration_seconds",
    "From a generation's start to its end, pauses included.",
    "result",
    CALL_BUCKETS_S,
  );
  private readonly tokens = this.counter("rollcage_tokens_total", "Tokens of prompts, and sampled ones.", "kind");
  private readonly attempts = this.counter("rollcage_attempts_total", "Ended attempts, retried or not.", "outcome");
  private readonly episodes = this.counter("rollcage_episodes_total", "Episodes, by their last attempt.", "outcome");
  private readonly stageSeconds = this.histogram(
    "rollcage_stage_duration_seconds",
    "An attempt's work in a stage, without its wait for a place.",
    "stage",
    STAGE_BUCKETS_S,
  );

  /** The library's own process figures keep a 10 ms timer and watch each garbage collection. These cost nothing. */
  constructor(draining: AbortSignal) {
    this.polled("rollcage_draining", "1 after SIGTERM.", () => Number(draining.aborted));
    this.polled("process_cpu_seconds_total", "User and system CPU time.", () => {
      const { user, system } = process.cpuUsage();
      return (user + system) / 1e6;
    });
    this.polled("process_resident_memory_bytes", "Resident memory.", () => process.memoryUsage.rss());
    this.polled("process_start_time_seconds", "Since the Unix epoch.", () => performance.timeOrigin / 1000);
    this.polled("nodejs_heap_size_used_bytes", "The JavaScript heap in use.", () => process.memoryUsage().heapUsed);
    this.polled(
      "nodejs_eventloop_active_seconds_total",
      "The time that the main thread has been busy.",
      () => performance.eventLoopUtilization().active / 1000,
    );
  }

  watchGateway(gateway: Gateway): void {
    this.polled("rollcage_sessions_live", "Sessions in memory.", () => gateway.load().live);
    this.polled("rollcage_sessions_busy", "Sessions with a call under way.", () => gateway.load().busy);
    this.polled("rollcage_weights_paused", "1 during a pause.", () => Number(gateway.weights().paused));
    this.polled("rollcage_weights_resumes_total", "The store's weight updates.", () => gateway.weights().resumes);
    const replicas = (): Record<string, number> => {
      const states = gateway.replicas().map(({ state }) => state);
      const { options } = replicaStatusSchema.shape.state;
      return Object.fromEntries(options.map((state) => [state, states.filter((each) => each === state).length]));
    };
    this.polled("rollcage_engine_replicas", "The servers given as --engine, or added.", replicas, "state");
  }

  watchStages(scheduler: Pick<Scheduler, "occupancy">): void {
    this.polled(
      "rollcage_stage_occupancy",
      "Episodes that hold a place in a stage.",
      () => scheduler.occupancy(),
      "stage",
    );
  }

  watchFleet(status: () => FleetStatus): void {
    this.polled("rollcage_runners", "The runners that hold a lease.", () => status().runners, "state");
    this.polled("rollcage_runner_places", "The attempts that the runners can hold.", () => status().places);
    this.polled("rollcage_leases", "The attempts that runners hold.", () => status().leased);
    this.polled("rollcage_runners_lost_total", "Runners whose lease has run out.", () => status().lapses);
  }

  watchGroups(counts: Reading): void {
    this.polled("rollcage_groups", "The trainers' groups in the store.", counts, "state");
  }

  callEnded({ result, ms, promptTokens, sampledTokens }: CallReport): void {
    this.calls.inc({ result });
    // The wall clock can be set back.
    this.callSeconds.observe({ result }, Math.max(ms, 0) / 1000);
    this.tokens.inc({ kind: "prompt" }, promptTokens);
    this.tokens.inc({ kind: "sampled" }, sampledTokens);
  }

  attemptEnded({ outcome, stageMs }: AttemptResult, willRetry: boolean): void {
    this.attempts.inc({ outcome });
    if (!willRetry) this.episodes.inc({ outcome });
    for (const [stage, ms] of Object.entries(stageMs)) this.stageSeconds.observe({ stage }, ms / 1000);
  }

  async response(): Promise<Response> {
    return new Response(await this.registry.metrics(), { headers: { "content-type": this.registry.contentType } });
  }

  private counter(name: string, help: string, label: string): Counter {
    return new Counter({ name, help, labelNames: [label], registers: [this.registry] });
  }

  private histogram(name: string, help: string, label: string, buckets: number[]): Histogram {
    return new Histogram({ name, help, labelNames: [label], buckets, registers: [this.registry] });
  }

  /** Read at each scrape. With a label, `read` gives a number for each of its values. */
  private polled(name: string, help: string, read: Reading, label?: string): void {
    const Kind = name.endsWith("_total") ? Counter : Gauge;
    const metric: Counter | Gauge = new Kind({
      name,
      help,
      labelNames: label ? [label] : [],
      registers: [this.registry],
      collect() {
        const reading = read();
        metric.reset();
        if (typeof reading === "number") metric.inc(reading);
        else for (const [key, value] of Object.entries(reading)) metric.labels(key).inc(value);
      },
    });
  }
}
