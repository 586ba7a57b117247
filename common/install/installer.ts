import { spawn } from "node:child_process";
import { once } from "node:events";
import { messageOf } from "../errors.js";

const KEPT_CHARS = 3000;
const GRACE_MS = 1000;
/** Our keys, and what would make an installer look at, or write to, another installation than ours. */
const WITHHELD =
  /^(ROLLCAGE_\w+_KEY|PYTHON(HOME|PATH)|PIP_(USER|TARGET|PREFIX|REQUIRE_VIRTUALENV)|npm_config_(global|omit|prefix))$/i;

/** Runs package managers with the user's own settings, so that their mirrors and proxies apply. */
export class Installer {
  constructor(
    readonly onStep: (step: string) => void,
    private readonly cancel: AbortSignal,
  ) {}

  /** Gives the end of the standard output. */
  async run(program: string, args: readonly string[], cwd?: string): Promise<string> {
    this.cancel.throwIfAborted();
    const env = Object.fromEntries(Object.entries(process.env).filter(([name]) => !WITHHELD.test(name)));
    const child = spawn(program, args, { cwd, env, stdio: ["ignore", "pipe", "pipe"] });
    const printed = { stdout: "", stderr: "" };
    for (const name of ["stdout", "stderr"] as const)
      child[name].on("data", (chunk: Buffer) => {
        printed[name] = (printed[name] + chunk).slice(-KEPT_CHARS);
      });
    // Not spawn's own `signal`, which would let us remove the folder while the child still writes to it.
    const stop = (): void => {
      child.kill();
      // npm would first wait for its downloads, however long they hang.
      setTimeout(() => child.kill("SIGKILL"), GRACE_MS).unref();
    };
    this.cancel.addEventListener("abort", stop);
    try {
      const [code] = await once(child, "close");
      if (code !== 0) throw new Error((printed.stderr || printed.stdout).trim());
      return printed.stdout.trim();
    } catch (error) {
      throw new Error(`${[program, ...args].join(" ")} failed:\n${messageOf(error)}`);
    } finally {
      this.cancel.removeEventListener("abort", stop);
    }
  }
}
