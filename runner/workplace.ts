import { type Changes, type CommandResult, changesSchema, type Watch } from "../sidecar/protocol.js";
import { tryParseJson } from "../src/shared/json.js";
import { withDeadline } from "./deadline.js";
import { protectedPatterns, readsFiles } from "./graders/index.js";
import { LimitWatch } from "./sandbox/limit-watch.js";
import { type Limit, type SandboxProvider, SetupFailed } from "./sandbox/provider.js";
import { lastWords, logOf, type RunOptions, Sandbox, started } from "./sandbox/sandbox.js";
import type { Stage } from "./stages.js";
import { gradesRepository } from "./tasks/git-history.js";
import type { Task } from "./tasks/task.js";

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

function setbackOf(result: CommandResult): Setback | undefined {
  if (started(result).stopped) return { problem: "it took too long" };
  if (result.exitCode === 0) return undefined;
  return { problem: lastWords({ ...result, stdout: "" }).replace(/^Error: /, "") };
}

/** A task's sandbox, from its setup to its end, and what has happened to its files and limits since the setup. */
export class Workplace {
  setupLog: string | undefined;
  private readonly task: Task;
  private opened: Sandbox | undefined;
  private limits: LimitWatch | undefined;
  private hostKilledEarlier = false;
  private noSnapshot: Setback | undefined;

  constructor(
    task: Task,
    private readonly settings: WorkplaceSettings,
  ) {
    this.task = { ...task, image: task.image ?? settings.image ?? null };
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
    const { task } = this;
    const { provider, setupTimeoutS, cancel } = this.settings;
    this.hostKilledEarlier = await this.hostKilled();
    await this.close();
    this.opened = await Sandbox.create(provider, { ...task, setupTimeoutS }, cancel).catch((error: unknown) => {
      if (error instanceof SetupFailed) this.checkSetup(error.result);
      throw error;
    });
    await this.enter("setup");
    const startedAt = performance.now();
    this.checkSetup(await withDeadline(setupTimeoutS, cancel, (stop) => this.sandbox.setUp(task, stop)));
    await this.takeSnapshot(withChanges, performance.now() - startedAt);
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
  async restore(protect = protectedPatterns(this.task.grader)): Promise<string[] | Setback> {
    if (protect.length === 0) return [];
    const result = await this.sidecar("restore", { vault: "read", stdin: JSON.stringify(protect) });
    return setbackOf(result) ?? result.stdout.split("\n").filter(Boolean);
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

  private async takeSnapshot(withTexts: boolean, ageMs: number): Promise<void> {
    const { task } = this;
    const protect = protectedPatterns(task.grader);
    if (!withTexts && protect.length === 0) return;
    const watch: Watch = {
      workdir: task.workdir,
      home: this.sandbox.home,
      folders: [task.workdir, ...task.writable],
      withGit: gradesRepository(task),
      withTexts,
      protect,
      ageMs,
    };
    const setback = setbackOf(await this.sidecar("snapshot", { stdin: JSON.stringify(watch), vault: "write" }));
    this.noSnapshot = setback && { problem: `the task's files could not be recorded: ${setback.problem}` };
    // A diff that is only for the record is not worth an episode.
    if (this.noSnapshot && (protect.length > 0 || this.settings.freshGrading)) throw new Error(this.noSnapshot.problem);
  }

  private sidecar(role: string, options: Omit<RunOptions, "stop">): Promise<CommandResult> {
    const { sandbox } = this;
    const stop = this.settings.cancel;
    return sandbox.run(sandbox.sidecar(role), { cwd: "/", ...options, stop, timeoutS: FILES_TIMEOUT_S });
  }
}
