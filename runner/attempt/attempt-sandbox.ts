import { once, withDeadline } from "../../common/async.js";
import type { Changes, CommandResult, Digests, Protection } from "../../sidecar/link/protocol.js";
import { activated } from "../agents/agent.js";
import type { Grader } from "../graders/grader.js";
import { mayWriteGuarded, protectionOf, protectsAnything } from "../graders/guards/protection.js";
import { checkPrograms } from "../graders/guards/readiness.js";
import { readsFiles, runsCommands } from "../graders/index.js";
import type { Verifiers } from "../graders/verifiers.js";
import { ImageUnavailable } from "../sandbox/images/source.js";
import { LimitWatch } from "../sandbox/limit-watch.js";
import { type Limit, type SandboxProvider, SetupFailed } from "../sandbox/provider.js";
import { lastWords, logOf, Sandbox, started } from "../sandbox/sandbox.js";
import { onImage } from "../task/episodes.js";
import type { NullOutcome } from "../task/outcome.js";
import type { Stage } from "../task/stages.js";
import { hasWholeMachine, type Task } from "../task/task.js";
import { HookGuard } from "./hook-guard.js";
import { type FileProblem, SandboxFiles } from "./sandbox-files.js";
import { findingsOf, type TaskFindings } from "./task-findings.js";

/** What it takes to set a task up and to grade it, with or without an agent. */
export interface SandboxSettings {
  readonly provider: SandboxProvider;
  readonly grader: Grader;
  readonly verifiers: Verifiers;
  /** The one that the provider gives to a task that names none. */
  readonly image?: string | undefined;
  readonly setupTimeoutS: number;
  /** The most changes that are kept. 0 keeps none. */
  readonly maxDiffMb: number;
  /** The changes are graded in a sandbox that the agent never entered. */
  readonly freshGrading: boolean;
}

/** A task's sandbox, from its setup to its end, and what has happened to its files and limits since the setup. */
export class AttemptSandbox {
  setupLog: string | undefined;
  readonly findings: TaskFindings;
  /** The files in which the agent's changes were undone. */
  putBack: readonly string[] = [];
  private task: Task;
  private protection = once(() => protectionOf(this.task));
  private opened: Sandbox | undefined;
  private setupStartedAt = 0;
  private noSnapshot: FileProblem | undefined;
  private limits: LimitWatch | undefined;
  private hooks: HookGuard | undefined;
  private hostKilledEarlier = false;
  private solutionsFiles: readonly string[] = [];

  constructor(
    task: Task,
    readonly settings: SandboxSettings,
    readonly cancel: AbortSignal,
  ) {
    this.task = onImage(task, settings.image);
    this.findings = findingsOf(settings.provider, task);
  }

  get current(): Sandbox {
    if (!this.opened) throw new Error("the sandbox is not open");
    return this.opened;
  }

  get isOpen(): boolean {
    return this.opened !== undefined;
  }

  get files(): SandboxFiles {
    return new SandboxFiles(this.current, this.task, this.cancel);
  }

  private get keepsChanges(): boolean {
    const { steps, grader, workdir } = this.task;
    return this.settings.maxDiffMb > 0 && !steps && readsFiles(grader) && workdir !== "/";
  }

  /** Starts a sandbox, in place of any earlier one, and sets it up. Without `withChanges`, none can be collected. */
  async open({ withChanges = true } = {}): Promise<void> {
    const { task, findings } = this;
    if (findings.unplayable) throw new Error(findings.unplayable);
    this.hostKilledEarlier = await this.hostKilled();
    await this.close();
    if (mayWriteGuarded(task, this.protection()))
      this.solutionsFiles = await findings.once("solutionsFiles", () => this.findSolutionsFiles());
    await this.setUp();
    await checkPrograms(this.task, this.current, this.cancel);
    await this.snapshot(withChanges && this.keepsChanges, this.protection());
  }

  /** From the first stage after setup, what the sandbox uses up is the agent's doing. */
  async enter(stage: Stage): Promise<void> {
    const { network } = this.task;
    if (this.opened) this.opened.stage = stage;
    if (stage === "agent") await this.hooks?.release();
    if (this.limits) await this.limits.nextStage();
    else if (stage !== "setup" && this.opened) this.limits = await LimitWatch.start(this.opened);
    if (network.length > 0) await this.opened?.setNetwork(network.includes(stage));
  }

  /** From now on the grader is this step's, and it protects the files as they are now. Gives why it cannot, or null. */
  async beginStep({ grader }: Task): Promise<string | null> {
    this.revise({ grader });
    if (!protectsAnything(this.protection())) return null;
    const failed = await this.files.snapshot(false, this.protection(), performance.now() - this.setupStartedAt);
    return failed ? `the files could not be recorded: ${failed.problem}` : null;
  }

  /** Runs the task's solution where an agent would. Gives whether it ended well. */
  async solve({ activate, solution, agent_timeout_s: own } = this.task): Promise<boolean> {
    if (!solution) return false;
    await this.enter("agent");
    const timeoutS = own ?? this.settings.setupTimeoutS;
    const ran = await this.current.run(activated(activate, solution), { stop: this.cancel, timeoutS });
    return started(ran).exitCode === 0 && !ran.stopped;
  }

  /** What has changed since the setup. Null where that is not wanted. */
  async collect(): Promise<Changes | FileProblem | null> {
    if (!this.keepsChanges) return null;
    return this.noSnapshot ?? this.files.collect(Math.ceil(this.settings.maxDiffMb * 2 ** 20));
  }

  /** Puts back what the task's grader, or this part of it, protects. Gives the files that the agent had touched. */
  async restore(grader = this.task.grader): Promise<string[] | FileProblem> {
    const hooks = (await this.hooks?.undo()) ?? [];
    if ("problem" in hooks) return hooks;
    this.putBack = this.putBack.concat(hooks);
    const files = await this.restoreFiles(grader);
    return "problem" in files ? files : [...hooks, ...files];
  }

  private async restoreFiles(grader: Task["grader"]): Promise<string[] | FileProblem> {
    const protection = grader === this.task.grader ? this.protection() : protectionOf(this.task, grader);
    if (!protectsAnything(protection)) return [];
    const mayChange = [...protection.mayChange, ...this.solutionsFiles];
    const restored = await this.files.restore({ ...protection, mayChange });
    if ("problem" in restored) return restored;
    this.putBack = this.putBack.concat(restored.paths);
    return (await this.files.apply(await this.borrow(restored.uncopied))) ?? restored.paths;
  }

  /** The limit that the agent used up, if by the host's own count that explains this failure. */
  async limitBehind(failure: NullOutcome): Promise<Limit | undefined> {
    if (failure === "sandbox_lost") return this.limits?.exhausted("loss");
    return failure === "grader_failed" ? this.limits?.exhausted("stage") : undefined;
  }

  /** Ask as soon as a process has been killed, since a kill soon counts as one that the sandbox has survived. */
  async ranOutOfMemory(): Promise<boolean> {
    return (await this.limits?.exhausted("loss")) === "memory";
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
    this.hooks = undefined;
    await opened?.destroy();
  }

  /** Gives `work` another sandbox to open, which no agent enters, and closes it afterwards. */
  async withSpare<T>(work: (spare: AttemptSandbox) => Promise<T>, task = this.task): Promise<T> {
    const spare = new AttemptSandbox(task, this.settings, this.cancel);
    try {
      return await work(spare);
    } finally {
      this.setupLog ??= spare.setupLog;
      await spare.close();
    }
  }

  private revise(fields: Partial<Task>): void {
    this.task = { ...this.task, ...fields };
    this.protection = once(() => protectionOf(this.task));
  }

  private async setUp(): Promise<void> {
    const { task, cancel } = this;
    const { provider, setupTimeoutS } = this.settings;
    this.opened = await Sandbox.create(provider, { ...task, setupTimeoutS }, cancel).catch((error: unknown) => {
      if (error instanceof SetupFailed) this.checkSetup(error.result);
      // With a log, the failure is the task's own, and holds no other task back.
      if (error instanceof ImageUnavailable) this.setupLog = error.log ?? error.message;
      throw error;
    });
    if (this.opened.workdir !== task.workdir) this.revise({ workdir: this.opened.workdir });
    await this.enter("setup");
    this.setupStartedAt = performance.now();
    this.checkSetup(await withDeadline(setupTimeoutS, cancel, (stop) => this.current.setUp(task, stop)));
    if (hasWholeMachine(task) && runsCommands(task.grader))
      this.hooks = await HookGuard.start(this.current, this.task, cancel);
  }

  private checkSetup(result: CommandResult): void {
    this.setupLog = logOf(result);
    if (result.stopped) throw new Error(`setup was stopped after ${this.settings.setupTimeoutS} s`);
    if (result.exitCode !== 0) throw new Error(`setup exited with ${result.exitCode}: ${lastWords(result)}`);
  }

  private async snapshot(withTexts: boolean, protection: Protection): Promise<void> {
    const isNeeded = protectsAnything(protection);
    if (!withTexts && !isNeeded) return;
    const failed = await this.files.snapshot(withTexts, protection, performance.now() - this.setupStartedAt);
    this.noSnapshot = failed && { problem: `the task's files could not be recorded: ${failed.problem}` };
    // A diff that is only for the record is not worth an episode.
    if (this.noSnapshot && (isNeeded || this.settings.freshGrading)) throw new Error(this.noSnapshot.problem);
  }

  /** The guarded files that the solution writes, and that an agent may therefore write too. */
  private findSolutionsFiles(): Promise<string[]> {
    return this.withSpare(async (spare) => {
      await spare.setUp();
      await spare.snapshot(false, { ...spare.protection(), lists: [], home: [], hidden: [] });
      await spare.solve();
      const listed = await spare.files.listGuarded();
      if ("problem" in listed) throw new Error(`the solution's files could not be listed: ${listed.problem}`);
      return listed;
    });
  }

  /** The changes that make these files as setup leaves them. The agent decides whether this runs, so it never fails. */
  private async borrow(files: Digests): Promise<Changes> {
    const paths = Object.keys(files);
    if (paths.length === 0) return [];
    const lend = (): Promise<Changes> => this.withSpare((spare) => spare.setUp().then(() => spare.files.lend(files)));
    // The second try keeps a passing fault of ours from costing honest work its reward.
    return lend()
      .catch(lend)
      .catch(() => paths.map((path) => ({ path, before: null, after: null })));
  }
}
