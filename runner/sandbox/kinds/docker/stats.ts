// The kernel's account of a container: its limits' counters and its routes.
//
// The daemon forgets a container as it ends, Podman counts no kills, and `exec` fails in one that is out of memory or
// processes. So the first process, a root shell that the agent can neither signal nor speak for, prints the kernel's
// files on a signal and once more at its end. It needs no new process for that.
import { EventEmitter, once } from "node:events";
import { createInterface } from "node:readline";
import type { Duplex } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import { Mutex } from "async-mutex";
import type Docker from "dockerode";
import { Counters, counterPaths, printFiles, rowsOf } from "../../counters.js";
import type { LimitHits } from "../../provider.js";
import { timely } from "./daemon.js";
import { outputOf } from "./streams.js";

const ANSWER_TIMEOUT_MS = 20_000;
const DRAIN_MS = 3000;
const KEPT_CHARS = 500;
const [STARTED, END_OF_REPORT, EXITED, CLOSED] = ["started", "end of report", "exited", "closed"];
/** In place of the supervisor's exit status, when the daemon stops the container. */
export const STOPPED = 128 + 15;
const SCRIPT = `report() {
  ${printFiles([...counterPaths(), "/proc/net/route", "/proc/net/ipv6_route"])}
  echo ${END_OF_REPORT}
}
trap report USR1
trap 'echo ${EXITED} ${STOPPED}; exit ${STOPPED}' TERM
"$@" >&2 &
echo ${STARTED}
while kill -0 $! 2>/dev/null; do wait $!; status=$?; done
# The signal ends a wait too.
[ "\${status:-138}" != 138 ] || { wait $!; status=$?; }
echo ${EXITED} $status
# At once, or what used up the memory would go on until this shell is killed too.
[ $$ != 1 ] || kill -9 -1 2>/dev/null
report`;

/** The command line of a first process that runs `command`, and ends with it. */
export const withStats = (command: readonly string[]): string[] => ["/bin/sh", "-c", SCRIPT, "sh", ...command];

export interface Report {
  readonly hits: LimitHits;
  /** Whether a route leads anywhere but to the loopback interface. */
  readonly isOnline: boolean;
}

function hasRoute(lines: readonly string[]): boolean {
  const interfaces = [
    ...rowsOf(lines, "route")
      .slice(1)
      .map((row) => row[0]),
    ...rowsOf(lines, "ipv6_route").map((row) => row.at(-1)),
  ];
  return interfaces.some((name) => name !== "lo");
}

export class ContainerStats {
  /** The latest, which outlives the container. */
  report: Report | undefined;
  /** When that came, by `performance.now()`. */
  reportedAt = performance.now();
  hasGivenLastReport = false;
  readonly createdAt = performance.now();
  /** How many the daemon has passed on for us. */
  signals = 0;
  /** The supervisor's. */
  exitStatus: number | undefined;
  /** The end of what the supervisor printed. */
  lastWords = "";
  private output: Promise<Duplex> | undefined;
  private readonly asking = new Mutex();
  private readonly counters = new Counters();
  private readonly events = new EventEmitter();

  constructor(private readonly container: Docker.Container) {}

  /** Starts the container, and resolves once it can be asked. */
  async start(): Promise<void> {
    await this.answerTo(STARTED, () => this.container.start(timely()));
  }

  /** A fresh report. It rejects if the container has ended. */
  async ask(): Promise<Report> {
    // In turn, or the answer to an earlier request could pass for this one's.
    await this.asking.runExclusive(() =>
      this.answerTo(END_OF_REPORT, async () => {
        await this.container.kill({ signal: "SIGUSR1", ...timely() });
        this.signals++;
      }),
    );
    if (!this.report) throw new Error("the container gave no report");
    return this.report;
  }

  /** Connects to the container's output, unless it still is. */
  async listen(): Promise<void> {
    this.output ??= this.connect().catch((error: unknown) => {
      this.output = undefined;
      throw error;
    });
    await this.output;
  }

  /** Gives what an ended container printed last the time to arrive. */
  async drain(): Promise<void> {
    if (this.output) await once(this.events, CLOSED, { signal: AbortSignal.timeout(DRAIN_MS) }).catch(() => undefined);
  }

  async close(): Promise<void> {
    await this.output?.then((output) => output.destroy()).catch(() => undefined);
  }

  private async connect(): Promise<Duplex> {
    const output = await outputOf(this.container, (text) => {
      this.lastWords = (this.lastWords + text).slice(-KEPT_CHARS);
    });
    const lines: string[] = [];
    createInterface(output)
      .on("error", () => undefined)
      .on("line", (line) => {
        if (line.startsWith(`${EXITED} `)) this.exitStatus = Number(line.slice(EXITED.length));
        if (line === END_OF_REPORT) {
          this.report = { isOnline: hasRoute(lines), hits: this.counters.read(lines.splice(0)) };
          this.reportedAt = performance.now();
          this.hasGivenLastReport = this.exitStatus !== undefined;
        }
        if (line === END_OF_REPORT || line === STARTED) this.events.emit(line);
        else lines.push(line);
      });
    return output.once("close", () => {
      this.output = undefined;
      this.events.emit(CLOSED);
    });
  }

  private async answerTo(answer: string, request: () => Promise<unknown>): Promise<void> {
    await this.listen();
    const done = new AbortController();
    const { signal } = done;
    const heard = Promise.race([
      once(this.events, answer, { signal }).then(() => true),
      once(this.events, CLOSED, { signal }).then(() => false),
    ]).catch(() => false);
    try {
      await request();
      if (await Promise.race([heard, sleep(ANSWER_TIMEOUT_MS, false, { signal })])) return;
      // The connection may be at fault, so the next request gets a new one.
      await this.close();
      throw new Error(`the container did not answer${this.lastWords && `: ${this.lastWords.trim()}`}`);
    } finally {
      done.abort();
    }
  }
}
