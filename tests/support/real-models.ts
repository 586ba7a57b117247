// For the suites that run a real model.
import { execFile } from "node:child_process";
import { delimiter, join, resolve } from "node:path";
import { promisify } from "node:util";
import { onTestFinished } from "vitest";
import { cacheFolder } from "../../common/files.js";
import { BIN } from "./cli.js";

export const folderOf = (model) => join(cacheFolder(), "models", model.replace("/", "--"));

/** Runs a script that reads one JSON value and prints another. */
export async function python(script, request) {
  const env = {
    PATH: process.env.PATH,
    OMP_NUM_THREADS: process.env.OMP_NUM_THREADS,
    HF_HUB_OFFLINE: "1",
    ROLLCAGE_BIN: BIN,
    ROLLCAGE_CACHE: cacheFolder(),
    PYTHONPATH: ["python/src", "python/tests", "tests/support"].map((each) => resolve(each)).join(delimiter),
  };
  const running = promisify(execFile)(".venv/models/bin/python", [script], { env, maxBuffer: 2 ** 26 });
  onTestFinished(() => void running.child.kill());
  running.child.stdin.end(JSON.stringify(request));
  return JSON.parse((await running).stdout);
}

/** The gap between the rows' logprobs and a scorer's, over the trained tokens that `counts(row, at)` picks. */
export function gapTo(name, rows, scores, counts = () => true) {
  const gaps = rows.flatMap((row, r) =>
    row.response_logprobs.flatMap((value, at) =>
      row.response_mask[at] && counts(row, at) ? [Math.abs(value - scores[r][at])] : [],
    ),
  );
  const gap = { mean: gaps.reduce((sum, each) => sum + each) / gaps.length, max: Math.max(...gaps) };
  console.log(
    `${name}: mean gap ${gap.mean.toPrecision(2)}, largest ${gap.max.toPrecision(2)}, over ${gaps.length} tokens`,
  );
  return gap;
}
