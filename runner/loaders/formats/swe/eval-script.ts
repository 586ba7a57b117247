// Takes apart the script that a row of SWE-bench 5 carries.
import { lines, refuse } from "./row.js";

export interface EvalScript {
  readonly prepare: string;
  /** Null when the script applies no patch in the usual way. */
  readonly testPatch: string | null;
  readonly command: string;
  readonly needsLocale: boolean;
}

const START = ">>>>> Start Test Output";
const END = ">>>>> End Test Output";
const APPLIES_PATCH = /^git apply [^<]*<<'(\w+)'\s*$/;
const LOCALE = /\blocale-gen\b/;
/** Tracing and printing only add noise. */
const NEEDLESS = /^(#!|set -uxo pipefail\s*$|git (-c \S+ )?(status|show|diff)\b)/;
/** The agent can forge what git would restore, so the runner's own record of the files is used. */
const RESETS_TESTS = /^git checkout [0-9a-f]{7,}\b/;

export function readEvalScript(script: string): EvalScript {
  const all = script.split(/^[^\n]*\r\n/.test(script) ? "\r\n" : "\n");
  const opening = all.findIndex((line) => APPLIES_PATCH.test(line));
  const closing = opening < 0 ? -1 : all.indexOf(all[opening]?.match(APPLIES_PATCH)?.[1] ?? "", opening);
  const find = (marker: string): number => all.findIndex((line, at) => at > closing && line.includes(marker));
  const [start, end] = [find(START), find(END)];
  if (closing < opening) refuse(["eval_script"], "the patch in it has no end");
  if (start < 0 || end <= start + 1) refuse(["eval_script"], `must run the tests between "${START}" and "${END}"`);

  const hasPatch = opening >= 0;
  const kept = (from: number, to: number): string[] =>
    all.slice(from, to).filter((line) => ![NEEDLESS, LOCALE].some((pattern) => pattern.test(line)));
  const earlier = kept(0, hasPatch ? opening : start).filter((line) => !(hasPatch && RESETS_TESTS.test(line)));
  return {
    prepare: lines("set -o pipefail", ...earlier),
    testPatch: hasPatch
      ? `${all
          .slice(opening + 1, closing)
          .join("\n")
          .replace(/\n$/, "")}\n`
      : null,
    command: [...(hasPatch ? kept(closing + 1, start) : []), ...all.slice(start + 1, end)].join("\n"),
    needsLocale: all.slice(0, hasPatch ? opening : start).some((line) => LOCALE.test(line)),
  };
}
