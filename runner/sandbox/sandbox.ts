import { type CommandResult, commandResultSchema } from "../../sidecar/protocol.js";
import type { Task } from "../tasks/task.js";
import { Link } from "./link.js";
import type { Instance, LimitHits, SandboxProvider } from "./provider.js";

export interface RunOptions {
  readonly stdin?: string;
  readonly env?: Readonly<Record<string, string>>;
  /** Stops the command and all that it started. */
  readonly stop: AbortSignal;
  /** Lets what the command left in the background live on, as setup's services must. */
  readonly keepBackground?: boolean;
  /** For a command whose exit status must not be forged by code that it runs. */
  readonly asInit?: boolean;
}

export const logOf = ({ stdout, stderr }: CommandResult): string => [stdout, stderr].filter(Boolean).join("\n");

/** Commands and files in one sandbox, the same on every provider. A non-zero exit is a result, not an error. */
export class Sandbox {
  readonly link: Link;
  private commands = 0;

  private constructor(
    private readonly instance: Instance,
    private readonly workdir: string,
  ) {
    this.link = new Link(instance);
  }

  /** The caller owns the result, and must destroy it. */
  static async create(provider: SandboxProvider, task: Pick<Task, "workdir" | "image">): Promise<Sandbox> {
    const instance = await provider.start(task);
    try {
      const sandbox = new Sandbox(instance, task.workdir);
      await sandbox.link.control("GET", "/ready");
      return sandbox;
    } catch (error) {
      await instance.destroy();
      throw error;
    }
  }

  get home(): string {
    return this.instance.env.HOME ?? "/";
  }

  /** Shell text that starts one of the sidecar's programs. */
  sidecar(role: "builtin" | "write-files"): string {
    return `exec ${this.instance.sidecar} ${role}`;
  }

  /** Runs shell text in the work folder. */
  async run(
    script: string,
    { stdin = "", env, stop, keepBackground, asInit = false }: RunOptions,
  ): Promise<CommandResult> {
    const path = `/processes/${this.commands++}`;
    await this.link.control("PUT", path, {
      script,
      cwd: this.workdir,
      env: { ...this.instance.env, ...env },
      stdin,
      asInit,
    });

    const exited = this.link.answer(this.link.open("GET", path));
    const mustStop = await new Promise<boolean>((resolve, reject) => {
      const onStop = (): void => resolve(true);
      if (stop.aborted) onStop();
      stop.addEventListener("abort", onStop);
      exited.then(() => resolve(false), reject).finally(() => stop.removeEventListener("abort", onStop));
    });
    const result = keepBackground && !mustStop ? await exited : await this.link.control("DELETE", path);
    return commandResultSchema.parse(result);
  }

  /** Relative paths are in the work folder. They and the contents travel as data, never as shell text. */
  async writeFiles(files: Readonly<Record<string, string>>, stop: AbortSignal): Promise<CommandResult> {
    if (Object.keys(files).length === 0) return { exitCode: 0, stdout: "", stderr: "", stopped: false };
    return this.run(this.sidecar("write-files"), { stdin: JSON.stringify(files), stop });
  }

  limitHits(): Promise<LimitHits> {
    return this.instance.limitHits();
  }

  async destroy(): Promise<void> {
    this.link.close();
    await this.instance.destroy();
  }
}
