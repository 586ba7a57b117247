import { createServer } from "node:http";
import { createProxyServer } from "httpxy";
import { expect, onTestFinished, test } from "vitest";
import { eventually } from "../../support/cli.js";
import { listen } from "../../support/engine.js";
import { connectTo, sampleOn } from "../../support/sampling.js";
import { CHOSEN, CONTEXT, FOLDER, LAUNCH, launchNewestVllm } from "./launch.js";

const TWO_RANKS = ["--data-parallel-size", 2];
const SERVERS = [
  // This release reads no rank on its other route.
  ["vllm", () => LAUNCH.vllm(...TWO_RANKS), ["vllm"]],
  ["vllm-next", () => launchNewestVllm(FOLDER, "--max-model-len", CONTEXT, ...TWO_RANKS), ["vllm", "vllm-generate"]],
];

/** By the server's own count. */
async function tokensByRank(url) {
  const page = await (await fetch(`${url}/metrics`)).text();
  return [0, 1].map((rank) => Number(page.match(`vllm:generation_tokens_total{engine="${rank}".*} (.*)`)[1]));
}

/** A proxy whose metrics list a rank too many, as after the server has shrunk. */
function withThirdRank(url) {
  const page = [0, 1, 2].map((rank) => `vllm:num_requests_running{engine="${rank}"} 0.0\n`).join("");
  const proxy = createProxyServer({ target: url });
  return listen(
    createServer((request, response) =>
      request.url === "/metrics" ? response.end(page) : proxy.web(request, response),
    ),
  );
}

for (const [name, launch, kinds] of SERVERS)
  test.skipIf(!CHOSEN.includes(name))(`${name}, if chosen: each session stays on one of two real ranks`, async () => {
    const { url, stop } = await launch();
    onTestFinished(stop);
    for (const kind of kinds) {
      const engine = await connectTo({ kind, url }, { timeoutMs: 600_000 });
      const sample = (sessionId, on = engine) =>
        sampleOn(on, { sessionId, prompt: [100, 200, 300], stopIds: [], temperature: 0, max_tokens: 1 });
      const before = await tokensByRank(url);
      for (const sessionId of "abbbab") await sample(sessionId);
      await eventually(async () => expect(await tokensByRank(url)).toEqual([before[0] + 2, before[1] + 4]));

      const misled = await connectTo({ kind, url: await withThirdRank(url) }, { timeoutMs: 600_000 });
      for (const sessionId of "abc") expect((await sample(sessionId, misled)).ids).toHaveLength(1);
    }
  });
