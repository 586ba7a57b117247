// A task's tests/ and solution/ folders.
import { posix } from "node:path";
import { quoted } from "../../../common/escape.js";
import { TEST_SCRIPT } from "../../graders/kinds/reward-file.js";
import { type FileContent, Refusal, type TaskFolder } from "./folder.js";

export const SOLUTION_FOLDER = "/solution";
export const SOLVE_SCRIPT = "solve.sh";

export type Scripts = Map<string, FileContent>;

/** A shell cannot run a script with the line ends or the byte order mark that Windows gives it. */
const forLinux = (bytes: Buffer): Buffer =>
  Buffer.from(
    bytes
      .toString("latin1")
      .replace(/^\xEF\xBB\xBF/, "")
      .replaceAll("\r\n", "\n"),
    "latin1",
  );

export async function readScripts(folder: TaskFolder, name: string, main: string): Promise<Scripts> {
  if (!folder.has(`${name}/${main}`)) throw new Refusal(`${name}/${main}`, null, "does not exist");
  const scripts: Scripts = new Map();
  for (const { path, kind } of await folder.list(name)) {
    if (posix.basename(path) === ".harborignore")
      throw new Refusal(`${name}/${path}`, null, "its rules are not read; remove it, and the files that it names");
    if (kind === "folder") continue;
    const { bytes, executable } = await folder.file(`${name}/${path}`);
    scripts.set(path, {
      bytes: path.endsWith(".sh") ? forLinux(bytes) : bytes,
      executable: executable || path === main,
    });
  }
  return scripts;
}

/** Shell text that writes the solution's files, since only text can be a task's solution. */
export const writingSolution = (scripts: Scripts): string[] =>
  [...scripts].map(([path, { bytes, executable }]) => {
    const target = posix.join(SOLUTION_FOLDER, path);
    return [
      `mkdir -p ${quoted(posix.dirname(target))}`,
      `printf %s ${quoted(bytes.toString("base64"))} | base64 -d >${quoted(target)}`,
      `chmod ${executable ? 755 : 644} ${quoted(target)} || exit`,
    ].join(" && ");
  });

const MANAGER = "(?:apt-get|apt|apk|yum|dnf|microdnf)";
const COMMAND_START = String.raw`(?:^|[;&|({!]|\b(?:if|then|else|do)\s)\s*(?:\w+=\S*\s+)*`;
const NEEDS_ROOT = new RegExp(
  String.raw`${COMMAND_START}(sudo(?=\s)|${MANAGER}(?=\s[^;&|]*\b(?:update|install|add)\b))`,
);
const PLAIN_INSTALL = new RegExp(
  String.raw`^(?:\w+=[\w.-]* +)*${MANAGER}(?: +[\w.=:+~-]+)+(?: *[12&]?> */dev/null| +2>&1)*$`,
);
const BESIDE_INSTALL = /^(true|rm -rf \/var\/lib\/apt\/lists\/\*)$/;

/**
 * Harbor runs test.sh as root, and most begin by installing packages. Here only setup is root, so such lines move there.
 * Gives them, and the script with `:` in their place.
 */
export function takeInstalls(script: string): { installs: string[]; rest: string } {
  const installs: string[] = [];
  const rest = script.replace(/^(?:.*\\\n)*.*$/gm, (statement, offset: number) => {
    const text = statement
      .replaceAll("\\\n", " ")
      .replace(/(^|\s)#.*/, "")
      .trim();
    const program = text.replace(/"[^"]*"|'[^']*'/g, "_").match(NEEDS_ROOT)?.[1];
    if (program === undefined) return statement;
    if (!text.split(/&&|\|\||;/).every((each) => PLAIN_INSTALL.test(each.trim()) || BESIDE_INSTALL.test(each.trim())))
      throw new Refusal(
        `tests/${TEST_SCRIPT}`,
        script.slice(0, offset).split("\n").length,
        `${program} needs root, and the tests run as an ordinary user; do this in the Dockerfile`,
      );
    installs.push(text);
    return `:${statement.replace(/[^\n]/g, "")}`;
  });
  return { installs, rest };
}
