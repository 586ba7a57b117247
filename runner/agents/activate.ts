import { quoted } from "../../common/escape.js";

/** Runs a task's `activate` in the script's own shell. It cannot read the script's input, and its failure ends the shell. */
export const activated = (activate: string | null, script: string): string =>
  activate
    ? `eval ${quoted(activate)} </dev/null || { echo "activate exited with $?" >&2; exit 1; }\n${script}`
    : script;
