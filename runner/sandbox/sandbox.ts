import { posix } from "node:path";
import { orAborted, withDeadline } from "../../common/async.js";
import { type Command, type CommandResult, commandResultSchema, type Files } from "../../sidecar/link/protocol.js";
import type { Stage } from "../task/stages.js";
import { hasWholeMachine, IMAGES_WORKDIR, type Task } from "../task/task.js";
import { scrubScript } from "./git-history.js";
import { Link } from "./link.js";
import { type Actor, isOurs, KEEPERS_SIDECAR, Machine } from "./machine.js";
import type { LimitHits, SandboxHandle, SandboxNeeds, SandboxProvider } from "./provider.js";

export interface RunOptions extends Partial<Omit<Command, "script" | "inMachine">> {
  /** In a whole machine. By default, that of the stage. */
  readonly actor?: Actor | undefined;
  /** Stops the command and all that it started. */
  readonly stop: AbortSignal;
  /** It counts from when the sandbox has the command, so a link that was down before then is not charged. */
  readonly timeoutS?: number | undefined;
  /** Lets what the command left in the background live on, as setup's services must. */
  readonly keepBackground?: boolean;
  /** Given the id by which the link knows the command. */
  readonly onStart?: (id: number) => void;
}

const NOTHING_TO_DO: CommandResult = { exitCode: 0, stdout: "", stderr: "", stopped: false };

export const logOf = ({ stdout, stderr }: CommandResult): string => [stdout, stderr].filter(Boolean).join("\n");

export const lastWords = (result: CommandResult): string => logOf(result).trim().slice(-300) || "it printed nothing";

/** Throws if the script was never reached, which is the sandbox's failure and no result. */
export function started(result: CommandResult): CommandResult {
  if (result.exitCode === null && !result.stopped) throw new Error(`a command could not be started: ${logOf(result)}`);
  return result;
}

/** Commands and files in one sandbox, the same on every provider. A non-zero exit is a result, not an error. */
export class Sandbox {
  readonly link: Link;
  /** In a whole machine, it decides who runs a command. */
  stage: Stage = "agent";
  private commands = 0;
  readonly workdir: string;
  private readonly machine: Machine | undefined;

  private constructor(
    private readonly handle: SandboxHandle,
    task: SandboxNeeds,
  ) {
    this.workdir = task.workdir;
    this.machine = hasWholeMachine(task) ? new Machine(task, handle) : undefined;
    this.link = new Link(handle);
  }

  /** The caller owns the result, and must destroy it. */
  static async create(
    provider: Pick<SandboxProvider, "start">,
    task: SandboxNeeds,
    cancel: AbortSignal = new AbortController().signal,
  ): Promise<Sandbox> {
    const isImages = task.workdir === IMAGES_WORKDIR;
    const handle = await provider.start(isImages ? { ...task, workdir: "/" } : task, cancel);
    const workdir = isImages ? posix.resolve("/", handle.imageConfig?.workdir ?? "") : task.workdir;
    const giveUp = (): void => void handle.link.destroy();
    cancel.addEventListener("abort", giveUp);
    try {
      cancel.throwIfAborted();
      const sandbox = new Sandbox(handle, { ...task, workdir });
      await sandbox.link.control("GET", "/ready");
      return sandbox;
    } catch (error) {
      await handle.destroy();
      throw error;
    } finally {
      cancel.removeEventListener("abort", giveUp);
    }
  }

  get home(): string {
    return this.machine?.homeOf("agent") ?? this.handle.env.HOME ?? "/";
  }

  envOf(actor: Actor): Readonly<Record<string, string>> {
    return this.machine?.as(actor).env ?? this.handle.env;
  }

  /** Shell text that starts one of the sidecar's programs. */
  sidecar(role: string): string {
    return `exec ${this.handle.sidecar} ${role}`;
  }

  /** Runs one of the sidecar's programs. In a whole machine it is the keeper's, unless an actor is given. */
  runSidecar(role: string, { actor = "keeper", ...options }: RunOptions): Promise<CommandResult> {
    const script = this.machine && isOurs(actor) ? `exec ${KEEPERS_SIDECAR} ${role}` : this.sidecar(role);
    return this.run(script, { ...options, actor });
  }

  /** Runs shell text in the work folder. */
  async run(
    script: string,
    { stop, timeoutS, keepBackground, actor, onStart, ...options }: RunOptions,
  ): Promise<CommandResult> {
    const id = this.commands++;
    const path = `/processes/${id}`;
    const who = this.machine?.as(actor ?? (options.isSetup ? "setup" : this.stage)) ?? { env: this.handle.env };
    const [cwd, env] = [options.cwd ?? this.workdir, { ...who.env, ...options.env }];
    // The keeper works during setup too.
    const isSetup = options.isSetup || (this.machine && this.stage === "setup");
    await this.link.control("PUT", path, { ...options, isSetup, ...who, script, cwd, env } satisfies Command);
    onStart?.(id);

    const waitForExit = (signal: AbortSignal): Promise<unknown> =>
      orAborted(this.link.answer(this.link.open("GET", path)), signal).catch((error: unknown) => {
        if (!signal.aborted) throw error;
      });
    const exited = await (timeoutS === undefined ? waitForExit(stop) : withDeadline(timeoutS, stop, waitForExit));
    const result = keepBackground && exited ? exited : await this.link.control("DELETE", path);
    return commandResultSchema.parse(result);
  }

  /** Relative paths are in the work folder. They and the contents travel as data, never as shell text. */
  async writeFiles(
    files: Files,
    stop: AbortSignal,
    more?: Pick<RunOptions, "isSetup" | "timeoutS">,
  ): Promise<CommandResult> {
    if (Object.keys(files).length === 0) return NOTHING_TO_DO;
    const actor = more?.isSetup ? "setup" : this.stage === "grading" ? "keeper" : this.stage;
    return this.runSidecar("write-files", { stdin: JSON.stringify(files), stop, actor, ...more });
  }

  /** Writes the task's files and runs its setup. Gives the result of the step that failed, or else of the setup. */
  async setUp(task: Partial<Task>, stop: AbortSignal): Promise<CommandResult> {
    const { files = {}, setup } = task;
    const { machine } = this;
    if (this.handle.cachedSetup && !machine) return this.handle.cachedSetup;
    const { before, after } = this.handle.aroundSetup ?? {};
    const step = async (
      script: string | null | undefined,
      actor?: Actor,
      cwd = this.workdir,
    ): Promise<CommandResult> =>
      script ? this.run(script, { stop, actor, cwd, isSetup: true, keepBackground: true }) : NOTHING_TO_DO;
    const failed = ({ exitCode, stopped }: CommandResult): boolean => exitCode !== 0 || stopped;
    let result = await (machine?.beforeSetup(step) ?? step(before, "setup", "/"));
    if (!failed(result)) result = await this.writeFiles(files, stop, { isSetup: true });
    if (!failed(result)) result = await step(setup);
    let last = failed(result) ? result : await step(scrubScript(task));
    if (!failed(last)) last = await (machine?.afterSetup(step) ?? step(after, "setup", "/"));
    return failed(last) ? last : result;
  }

  async setNetwork(on: boolean): Promise<void> {
    await this.handle.setNetwork?.(on, this.stage);
  }

  limitHits(): Promise<LimitHits> {
    return this.handle.limitHits();
  }

  async destroy(): Promise<void> {
    this.link.close();
    await this.handle.destroy();
  }
}
