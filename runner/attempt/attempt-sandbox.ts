import { z } from "zod";
import { withDeadline } from "../../common/async.js";
import { tryParseJson } from "../../common/json.js";
import {
  type Changes,
  type CommandResult,
  changesSchema,
  type Digests,
  MAX_LENT_BYTES,
  type Protection,
  restoredSchema,
  type Watch,
} from "../../sidecar/link/protocol.js";
import { activated } from "../agents/activate.js";
import { mayWriteGuarded, protectionOf, protectsAnything } from "../graders/guards/protection.js";
import { checkPrograms, lacking } from "../graders/guards/readiness.js";
import { gradesRepository, readsFiles } from "../graders/index.js";
import { LimitWatch } from "../sandbox/limit-watch.js";
import { type Limit, type SandboxProvider, SetupFailed } from "../sandbox/provider.js";
import { lastWords, logOf, type RunOptions, Sandbox, started } from "../sandbox/sandbox.js";
import type { Stage } from "../task/stages.js";
import type { Task } from "../task/task.js";
import { findingsOf, type TaskFindings } from "./task-findings.js";

export interface WorkplaceSettings {
  readonly provider: SandboxProvider;
  /** The one that the provider gives to a task that names none. */
  readonly image?: string | undefined;
  readonly setupTimeoutS: number;
  /** The most changes that are kept. 0 keeps none. */
  readonly maxDiffMb: number;
  /** The changes are graded in a sandbox that the agent never entered. */
  readonly freshGrading: boolean;
  readonly cancel: AbortSignal;
}

/** Something that the agent can have brought about. */
export interface Setback {
  readonly problem: string;
}

const FILES_TIMEOUT_S = 300;
/** Each file comes in its earlier and its later form, in base64, and a byte of its path can take six. */
const OUTPUT_PER_DIFF_BYTE = 5;
const PATHS_BYTES = 64 * 2 ** 20;

function setbackOf(result: CommandResult): Setback | undefined {
  if (started(result).stopped) return { problem: "it took too long" };
  if (result.exitCode === 0) return undefined;
  return { problem: lastWords({ ...result, stdout: "" }).replace(/^Error: /, "") };
}

/** A task's sandbox, from its setup to its end, and what has happened to its files and limits since the setup. */
export class Workplace {
  setupLog: string | undefined;
  readonly findings: TaskFindings;
  /** The files in which the agent's changes were undone. */
  putBack: readonly string[] = [];
  private readonly task: Task;
  private opened: Sandbox | undefined;
  private limits: LimitWatch | undefined;
  private hostKilledEarlier = false;
  private noSnapshot: Setback | undefined;
  private solutionsFiles: readonly string[] = [];

  constructor(
    task: Task,
    private readonly settings: WorkplaceSettings,
  ) {
    this.task = { ...task, image: task.image ?? settings.image ?? null };
    this.findings = findingsOf(settings.provider, task);
  }

  get sandbox(): Sandbox {
    if (!this.opened) throw new Error("the sandbox is not open");
    return this.opened;
  }

  get keepsChanges(): boolean {
    return this.settings.maxDiffMb > 0 && readsFiles(this.task.grader);
  }

  /** Starts a sandbox, in place of any earlier one, and sets it up. Without `withChanges`, none can be collected. */
  async open(withChanges = this.keepsChanges): Promise<void> {
    const { task, findings } = this;
    if (findings.missingProgram) throw new Error(lacking(findings.missingProgram));
    this.hostKilledEarlier = await this.hostKilled();
    await this.close();
    const protection = protectionOf(task);
    if (mayWriteGuarded(task, protection))
      this.solutionsFiles = await findings.once("solutionsFiles", () => this.findSolutionsFiles(protection));
    const startedAt = await this.setUp();
    await checkPrograms(task, this.sandbox, this.settings.cancel);
    await this.takeSnapshot(withChanges, protection, startedAt);
  }

  /** Runs the task's solution where an agent would. Gives whether it ended well. */
  async solve(): Promise<boolean> {
    const { activate, solution, agent_timeout_s: timeoutS } = this.task;
    const { cancel: stop, setupTimeoutS } = this.settings;
    if (!solution) return false;
    await this.enter("agent");
    const ran = await this.sandbox.run(activated(activate, solution), { stop, timeoutS: timeoutS ?? setupTimeoutS });
    return started(ran).exitCode === 0 && !ran.stopped;
  }

  /** Gives the time at which the task's own steps began. */
  private async setUp(): Promise<number> {
    const { task } = this;
    const { provider, setupTimeoutS, cancel } = this.settings;
    this.opened = await Sandbox.create(provider, { ...task, setupTimeoutS }, cancel).catch((error: unknown) => {
      if (error instanceof SetupFailed) this.checkSetup(error.result);
      throw error;
    });
    await this.enter("setup");
    const startedAt = performance.now();
    this.checkSetup(await withDeadline(setupTimeoutS, cancel, (stop) => this.sandbox.setUp(task, stop)));
    return startedAt;
  }

  /** From the first stage after setup, what the sandbox uses up is the agent's doing. */
  async enter(stage: Stage): Promise<void> {
    const { network } = this.task;
    if (this.limits) await this.limits.nextStage();
    else if (stage !== "setup" && this.opened) this.limits = await LimitWatch.start(this.opened);
    if (network.length > 0) await this.opened?.setNetwork(network.includes(stage));
  }

  async collect(): Promise<Changes | Setback> {
    if (this.noSnapshot) return this.noSnapshot;
    const maxBytes = Math.ceil(this.settings.maxDiffMb * 2 ** 20);
    const outputBytes = OUTPUT_PER_DIFF_BYTE * maxBytes + 4096;
    const result = await this.sidecar(`collect ${maxBytes}`, { vault: "read", outputBytes });
    return (
      setbackOf(result) ?? changesSchema.safeParse(tryParseJson(result.stdout)).data ?? { problem: "they were garbled" }
    );
  }

  async apply(changes: Changes): Promise<Setback | undefined> {
    if (changes.length === 0) return undefined;
    const stdin = JSON.stringify(changes.map((change) => ({ ...change, before: null })));
    return setbackOf(await this.sidecar("apply", { stdin, cwd: this.task.workdir }));
  }

  /** Gives the protected files that the agent had touched. */
  async restore(grader = this.task.grader): Promise<string[] | Setback> {
    const protection = protectionOf(this.task, grader);
    if (!protectsAnything(protection)) return [];
    const stdin = JSON.stringify({ ...protection, mayChange: [...protection.mayChange, ...this.solutionsFiles] });
    const result = await this.sidecar("restore", { vault: "read", stdin, outputBytes: PATHS_BYTES });
    const restored = setbackOf(result) ?? restoredSchema.safeParse(tryParseJson(result.stdout)).data;
    if (!restored || "problem" in restored) return restored ?? { problem: "there were too many" };
    this.putBack = this.putBack.concat(restored.paths);
    return (await this.apply(await this.borrow(restored.uncopied))) ?? restored.paths;
  }

  /** The limit that explains this failure, by the host's own count. */
  async exhausted(failure: "loss" | "stage" = "loss"): Promise<Limit | undefined> {
    return this.limits?.exhausted(failure);
  }

  /** Its machine ran out of memory, and killed one of its processes. */
  async hostKilled(): Promise<boolean> {
    return this.hostKilledEarlier || ((await this.limits?.hostKilled()) ?? false);
  }

  async close(): Promise<void> {
    const { opened } = this;
    this.opened = undefined;
    this.limits?.stop();
    this.limits = undefined;
    await opened?.destroy();
  }

  private checkSetup(result: CommandResult): void {
    this.setupLog = logOf(result);
    if (result.stopped) throw new Error(`setup was stopped after ${this.settings.setupTimeoutS} s`);
    if (result.exitCode !== 0) throw new Error(`setup exited with ${result.exitCode}: ${lastWords(result)}`);
  }

  /** In another sandbox of the same task, which no agent enters. */
  private async inSpare<T>(work: (spare: Workplace, startedAt: number) => Promise<T>): Promise<T> {
    const spare = new Workplace(this.task, this.settings);
    try {
      return await work(spare, await spare.setUp());
    } finally {
      this.setupLog ??= spare.setupLog;
      await spare.close();
    }
  }

  /** The guarded files that the solution writes, and that an agent may therefore write too. */
  private findSolutionsFiles(protection: Protection): Promise<string[]> {
    return this.inSpare(async (spare, startedAt) => {
      await spare.takeSnapshot(false, { ...protection, lists: [], home: [], hidden: [] }, startedAt);
      await spare.solve();
      const result = await spare.sidecar("list-guarded", { vault: "read", outputBytes: PATHS_BYTES });
      const setback = setbackOf(result);
      if (setback) throw new Error(`the solution's files could not be listed: ${setback.problem}`);
      return z.array(z.string()).parse(tryParseJson(result.stdout));
    });
  }

  /** The changes that make these files as setup leaves them. The agent decides whether this runs, so it never fails. */
  private async borrow(files: Digests): Promise<Changes> {
    const paths = Object.keys(files);
    if (paths.length === 0) return [];
    const lend = (): Promise<Changes> =>
      this.inSpare(async (spare) => {
        const outputBytes = 2 * MAX_LENT_BYTES + PATHS_BYTES;
        const { stdout } = await spare.sidecar("lend", { stdin: JSON.stringify(files), outputBytes });
        return changesSchema.parse(tryParseJson(stdout));
      });
    // The second try keeps a passing fault of ours from costing honest work its reward.
    return lend()
      .catch(lend)
      .catch(() => paths.map((path) => ({ path, before: null, after: null })));
  }

  private async takeSnapshot(withTexts: boolean, protection: Protection, setupStartedAt: number): Promise<void> {
    const { task } = this;
    const isNeeded = protectsAnything(protection);
    if (!withTexts && !isNeeded) return;
    const watch: Watch = {
      workdir: task.workdir,
      home: this.sandbox.home,
      folders: [task.workdir, ...task.writable],
      withGit: gradesRepository(task),
      withTexts,
      protection,
      ageMs: performance.now() - setupStartedAt,
    };
    const setback = setbackOf(await this.sidecar("snapshot", { stdin: JSON.stringify(watch), vault: "write" }));
    this.noSnapshot = setback && { problem: `the task's files could not be recorded: ${setback.problem}` };
    // A diff that is only for the record is not worth an episode.
    if (this.noSnapshot && (isNeeded || this.settings.freshGrading)) throw new Error(this.noSnapshot.problem);
  }

  private sidecar(role: string, options: Omit<RunOptions, "stop">): Promise<CommandResult> {
    const { sandbox } = this;
    const stop = this.settings.cancel;
    return sandbox.run(sandbox.sidecar(role), { cwd: "/", ...options, stop, timeoutS: FILES_TIMEOUT_S });
  }
}
