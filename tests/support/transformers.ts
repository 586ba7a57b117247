import { execFileSync } from "node:child_process";
import { expect } from "vitest";
import { gapTo } from "./real-models.js";

export function transformers(job, request) {
  const options = { input: JSON.stringify(request), env: { HF_HUB_OFFLINE: "1" }, stdio: "pipe" };
  return JSON.parse(execFileSync(".venv/embedded/bin/python", ["tests/external/embedded/reference.py", job], options));
}

/** Compares recorded logprobs with a float32 forward pass over the exported rows. One wrong token fails it. */
export function expectTrueLogprobs(name, folder, rows, limits = { mean: 0.05, max: 0.5 }) {
  const gap = gapTo(name, rows, transformers("logprobs", { folder, rows }));
  expect(gap.mean).toBeLessThan(limits.mean);
  expect(gap.max).toBeLessThan(limits.max);
}
