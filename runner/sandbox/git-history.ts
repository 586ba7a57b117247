// Keeps a task's answer out of its repositories.
import { readFileSync } from "node:fs";
import { quoted } from "../../common/escape.js";
import { packageFile } from "../../common/files.js";
import type { Task } from "../task/task.js";

const mayHoldRepository = ({ image, build, install, setup, files = {} }: Partial<Task>): boolean =>
  Boolean(image || build || install || setup) || Object.keys(files).some((path) => path.split("/").includes(".git"));

/** The default removes the task's later history, if it has any. */
export const losesHistoryByDefault = (task: Partial<Task>): boolean => !task.git_history && mayHoldRepository(task);

/** For an image with no `find`. The kernel's folders are met where the work folder is the root. */
const WALK = `walk() {
  [ ! -e "$1/.git" ] || /bin/sh -c "$scrub" scrub-git $history "$1/.git" || return
  for each in "$1"/* "$1"/.*; do
    case $each in */. | */.. | */.git) continue ;; esac
    case $PWD$each in /./proc | /./sys | /./dev) continue ;; esac
    if [ -d "$each" ] && [ ! -L "$each" ]; then walk "$each" || return; fi
  done
}`;

let script: string | undefined;

/** Shell text for the end of setup, or null if there is nothing to do. */
export function scrubScript(task: Partial<Task>): string | null {
  // Only a task's own setting keeps history, since the word "branch" in a prompt must not hand over a later fix.
  const history = task.git_history ?? "past";
  if (history === "keep" || !mayHoldRepository(task)) return null;
  script ??= readFileSync(packageFile("runner/sandbox/scrub-git.sh"), "utf8");
  return `scrub=${quoted(script)} history=${history}
${WALK}
if command -v find >/dev/null; then
  find . -xdev -type d ! -perm -500 -prune -o -name .git -prune -exec /bin/sh -c "$scrub" scrub-git $history {} +
else walk .
fi || { echo 'later git history could not be removed; git_history: keep leaves it' >&2; exit 1; }`;
}
