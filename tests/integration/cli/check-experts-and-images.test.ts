import { expect, test } from "vitest";
import { cli } from "../../support/cli.js";
import { startServer } from "../../support/servers.js";
import { EXPERTS, retokenized, writeToyModel } from "../../support/toy-model.js";

test.each([
  ["a sound vLLM", "vllm-generate", {}, 0, /Experts +ok: 2 for each token in each of 3 layers\nImages +ok/],
  ["a kind that takes no images", "vllm", {}, 0, /Experts +ok.*\nImages +warning/],
  ["a kind that gives no routes", "llamacpp", {}, 1, /Experts +failed: this kind/],
  ["routes without the dense layers", "vllm", { experts: { ...EXPERTS, layers: 2 } }, 0, /Experts +warning.*has 3/],
  [
    "a server with no routes that tokenizes anew",
    "sglang, incremental",
    { experts: null, reread: retokenized },
    1,
    /Experts +failed.*--enable-return-routed-experts\nImages +failed.*tokenized it anew/,
  ],
])("check tries routes and images on %s", async (_, name, settings, code, said) => {
  const { url, kind } = await startServer(name, { policy: () => "hello, good people", experts: EXPERTS, ...settings });
  const model = writeToyModel({ experts: EXPERTS, sees: true });
  const run = await cli(["check", "--model", model, "--engine", url, "--engine-kind", kind, "--routed-experts"]);
  expect([run.code, run.stdout]).toEqual([code, expect.stringMatching(said)]);
});
