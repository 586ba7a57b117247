// The built command in a real terminal, which Python makes, and streams that pass for one.
import { PassThrough } from "node:stream";
import { expect } from "vitest";
import { openShell } from "../../runner/sandbox/shell.js";
import { eventually, startCli } from "./cli.js";
import { never } from "./runner.js";

/** At SIGUSR1 the window becomes 50 by 132. At the end it prints whether the terminal's modes are as they were. */
const IN_TERMINAL = `
import os, select, signal, subprocess, sys, termios, fcntl, struct
outer, inner = os.openpty()
resize = lambda *size: fcntl.ioctl(outer, termios.TIOCSWINSZ, struct.pack("4H", *size, 0, 0))
resize(30, 100)
modes = termios.tcgetattr(inner)
child = subprocess.Popen(sys.argv[1:], stdin=inner, stdout=inner, stderr=inner, start_new_session=True,
  preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0))
signal.signal(signal.SIGUSR1, lambda *_: resize(50, 132))
signal.signal(signal.SIGINT, lambda *_: child.terminate())
while (ready := select.select([0, outer], [], [], 0.05)[0]) or child.poll() is None:
  for fd in ready: os.write(outer if fd == 0 else 1, os.read(fd, 65536))
print("modes kept:", modes == termios.tcgetattr(inner))
sys.exit(child.returncode)`;

export function inTerminal(args, options) {
  const { child, printed, ended } = startCli(args, { wrap: ["python3", "-c", IN_TERMINAL], ...options });
  return {
    ended,
    type: (text) => child.stdin.write(text),
    resize: () => child.kill("SIGUSR1"),
    sees: (pattern) => eventually(() => expect(printed.stdout + printed.stderr).toMatch(pattern)),
  };
}

export function fakeTerminal() {
  const [input, output] = [new PassThrough(), new PassThrough()].map((each) => Object.assign(each, { isTTY: true }));
  let text = "";
  output.on("data", (chunk) => (text += chunk));
  return { input, output: Object.assign(output, { rows: 30, columns: 100 }), shown: () => text };
}

/** Gives whether the sandbox has a program that makes a terminal. With one, the shell must follow its window. */
export async function tryShell(sandbox, uid) {
  const hasMaker = (await sandbox.run("script -V || python3 -V", { stop: never })).exitCode === 0;
  const { shown, input, output } = fakeTerminal();
  const ended = openShell(sandbox, { input, output, prelude: "export A=1", stop: never });
  input.write('echo "$A $(id -u) $PWD $(stty size)."\n');
  await eventually(() => expect(shown()).toContain(`1 ${uid} ${sandbox.workdir} ${hasMaker ? "30 100" : ""}.`));
  Object.assign(output, { rows: 50 }).emit("resize");
  input.write('until ! test -t 0 || [ "$(stty size)" = "50 100" ]; do sleep 0.1; done; exit\n');
  await ended;
  return hasMaker;
}
