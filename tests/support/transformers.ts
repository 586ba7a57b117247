import { execFileSync } from "node:child_process";
import { expect } from "vitest";

export function transformers(job, request) {
  const options = { input: JSON.stringify(request), env: { HF_HUB_OFFLINE: "1" }, stdio: "pipe" };
  return JSON.parse(execFileSync(".venv/embedded/bin/python", ["tests/external/embedded/reference.py", job], options));
}

/** Compares recorded logprobs with a float32 forward pass over the exported rows. One wrong token fails it. */
export function expectTrueLogprobs(name, folder, rows, limits = { mean: 0.05, max: 0.5 }) {
  const expected = transformers("logprobs", { folder, rows });
  const gaps = rows.flatMap((row, r) =>
    row.response_logprobs.flatMap((value, at) => (row.response_mask[at] ? [Math.abs(value - expected[r][at])] : [])),
  );
  const gap = { mean: gaps.reduce((sum, each) => sum + each) / gaps.length, max: Math.max(...gaps) };
  console.log(
    `${name}: mean gap ${gap.mean.toPrecision(2)}, largest ${gap.max.toPrecision(2)}, over ${gaps.length} tokens`,
  );
  expect(gap.mean).toBeLessThan(limits.mean);
  expect(gap.max).toBeLessThan(limits.max);
}
