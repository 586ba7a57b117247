// The tools that run a program: bash and python.
import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { tmpdir } from "node:os";
import { Stopwatch } from "../link/stopwatch.js";
import { closeAll, exitStatus, Output, openInput, shellReadingFd3 } from "../system/child.js";

export const MAX_OUTPUT_BYTES = 10_000;

export const runBash = (command: string, timeoutS: number): Promise<string> =>
  runProgram(shellReadingFd3(), command, timeoutS);

/** Runs a program that reads `source` from descriptor 3, and words the result for the model. */
async function runProgram(
  [program, ...args]: [string, ...string[]],
  source: string,
  timeoutS: number,
): Promise<string> {
  const output = await Output.open(tmpdir(), MAX_OUTPUT_BYTES);
  const script = openInput(tmpdir(), source);
  const child = spawn(program, args, { detached: true, stdio: ["ignore", output.fd, output.fd, script] });
  closeAll([output.fd, script]);

  let timedOut = false;
  const watch = new Stopwatch(timeoutS * 1000, () => {
    timedOut = true;
    if (child.pid) process.kill(-child.pid, "SIGKILL");
  });
  const [code, signal] = await once(child, "exit").finally(() => watch.stop());

  const printed = (await output.text()).replace(/\n$/, "");
  const ending = timedOut ? `[stopped after ${timeoutS} s]` : `[exit status ${exitStatus(code, signal)}]`;
  return printed ? `${printed}\n${ending}` : ending;
}

/** Runs the code on descriptor 3, and shows the value of a last expression as a notebook does. */
const PYTHON_DRIVER = `
def run():
    import ast, linecache, sys, traceback
    del globals()["run"]
    with open(3, encoding="utf-8") as file:
        code = file.read()
    linecache.cache["<code>"] = (len(code), None, code.splitlines(True), "<code>")
    try:
        tree = compile(code, "<code>", "exec", ast.PyCF_ONLY_AST)
        last = [tree.body.pop()] if tree.body and isinstance(tree.body[-1], ast.Expr) else []
        exec(compile(tree, "<code>", "exec"), globals())
        exec(compile(ast.Interactive(last), "<code>", "single"), globals())
    except Exception as error:
        traceback.print_exception(type(error), error, error.__traceback__.tb_next)
        sys.exit(1)
run()
`;

/** Called before the model is, so that a missing Python is a failure of the set-up. */
export function findPython(): string {
  const isPython3 = (name: string): boolean =>
    spawnSync(name, ["-S", "-c", "import sys; sys.exit(sys.version_info[0] < 3)"], { stdio: "ignore" }).status === 0;
  const python = ["python3", "python"].find(isPython3);
  if (!python) throw new Error("the python tool needs Python 3 on the sandbox's PATH");
  return python;
}

export const runPython = (python: string, code: string, timeoutS: number): Promise<string> =>
  runProgram([python, "-u", "-X", "utf8", "-c", PYTHON_DRIVER], code, timeoutS);
