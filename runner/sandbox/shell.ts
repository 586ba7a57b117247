// A shell for a person, in any sandbox. It is whoever's the sandbox's commands are at that stage.
import type { Readable, Writable } from "node:stream";
import { finished } from "node:stream/promises";
import { setTimeout as sleep } from "node:timers/promises";
import type { ReadStream, WriteStream } from "node:tty";
import { quoted } from "../../common/escape.js";
import { log } from "../../common/log.js";
import { SIZE_FD } from "../../sidecar/link/protocol.js";
import { lastWords, type Sandbox, started } from "./sandbox.js";

export interface ShellOptions {
  /** Where both are terminals, so is the shell's. Otherwise it runs its input as a script. */
  readonly input: Readable & Partial<Pick<ReadStream, "isTTY" | "setRawMode">>;
  readonly output: Writable & Partial<Pick<WriteStream, "isTTY" | "rows" | "columns">>;
  readonly env?: Readonly<Record<string, string>>;
  /** Shell text that runs first. What it exports stays. */
  readonly prelude?: string;
  readonly stop: AbortSignal;
}

/** A process that the shell left can hold its output open. */
const DRAIN_MS = 1000;
const PROBE_TIMEOUT_S = 30;

/** Node cannot make a terminal. Each of these can, and runs the shell text that follows it there. */
const TERMINAL_MAKERS = [
  (text: string) => `script -q -c ${quoted(text)} /dev/null`,
  (text: string) => `python3 -I -c 'import pty, sys; pty.spawn(["/bin/sh", "-c", sys.argv[1]])' ${quoted(text)}`,
];

const CHOOSE_SHELL = "SHELL=$(command -v bash || echo /bin/sh); export SHELL";
/** Start-up files would give it another environment than the agent's commands have. */
const INTERACTIVE = `export PS1='sandbox:\\w\\$ '; case $SHELL in *bash) exec "$SHELL" --norc -i; esac; PS1='sandbox$ ' exec "$SHELL" -i`;

/** Its status goes by standard error, since the command's own tells whether the shell could be started. */
const AS_SCRIPT = '"$SHELL" 2>&1; echo "status $?" >&2';

/** The loop is in the background, from where only a process that ignores TTOU can change its terminal. */
const inWindow = ({ rows = 24, columns = 80 }: ShellOptions["output"]): string => `
stty rows ${rows} cols ${columns}
(trap '' TTOU INT; while read -r rows columns; do stty rows "$rows" cols "$columns" </dev/tty; done <&${SIZE_FD} &)
exec ${SIZE_FD}<&-
${INTERACTIVE}`;

async function findTerminalMaker(
  sandbox: Sandbox,
  { env = {}, stop }: ShellOptions,
): Promise<((text: string) => string) | undefined> {
  for (const maker of TERMINAL_MAKERS) {
    // In a container, to end one command's processes would end the agent's too.
    const options = { env, stop, timeoutS: PROBE_TIMEOUT_S, keepBackground: true };
    const { stdout } = await sandbox.run(`${CHOOSE_SHELL}; ${maker("test -t 0 && echo terminal")}`, options);
    if (stdout.includes("terminal")) return maker;
  }
  log.info("Note: the sandbox has no script or python3 that makes a terminal, so this shell only reads whole lines.");
  return undefined;
}

/** Resolves when the shell has ended, with the user's terminal as it was. Gives a script's exit status, and otherwise 0. */
export async function openShell(sandbox: Sandbox, options: ShellOptions): Promise<number> {
  const { input, output, prelude = "" } = options;
  // Once its reader has had enough, as `head` does, the shell would wait for ever to write.
  const unread = new AbortController();
  output.once("error", () => unread.abort());
  const stop = AbortSignal.any([options.stop, unread.signal]);
  const { link } = sandbox;
  const isPerson = input.isTTY && output.isTTY;
  const maker = isPerson ? await findTerminalMaker(sandbox, options) : undefined;
  const shell = maker?.(inWindow(output)) ?? (isPerson ? `exec 2>&1; ${INTERACTIVE}` : AS_SCRIPT);
  let drained: Promise<unknown> | undefined;
  let detach = (): void => undefined;

  function attach(id: number): void {
    const stream = link.open("PUT", `/terminals/${id}`);
    const resize = (): void =>
      void link.control("PUT", `/sizes/${id}`, { rows: output.rows, columns: output.columns }).catch(() => undefined);
    if (maker) {
      input.setRawMode?.(true);
      output.on("resize", resize);
    }
    input.pipe(stream).pipe(output, { end: false });
    drained = finished(stream, { writable: false }).catch(() => undefined);
    detach = () => {
      input.unpipe(stream).pause();
      if (maker) input.setRawMode?.(false);
      output.off("resize", resize);
      stream.destroy();
    };
  }

  try {
    const env = { ...options.env, ...(maker && { TERM: process.env.TERM ?? "xterm" }) };
    const script = `${prelude}\n${CHOOSE_SHELL}\n${shell}\nexit 0`;
    const result = started(await sandbox.run(script, { env, stop, isInteractive: true, onStart: attach }));
    await Promise.race([drained, sleep(DRAIN_MS, null, { ref: false })]);
    if (result.exitCode !== 0 && result.stderr && !result.stopped)
      throw new Error(`the shell could not be started: ${lastWords(result)}`);
    return Number(result.stderr.match(/status (\d+)\n$/)?.[1] ?? 0);
  } finally {
    detach();
  }
}
