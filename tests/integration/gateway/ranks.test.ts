import { describe, expect, onTestFinished, test, vi } from "vitest";
import { eventually } from "../../support/cli.js";
import { connectTo, sampleOn } from "../../support/sampling.js";
import { startServer } from "../../support/servers.js";

async function start(name, settings, chance = 0) {
  const server = await startServer(name, settings);
  const random = vi.spyOn(Math, "random").mockReturnValue(chance);
  onTestFinished(() => random.mockRestore());
  const engine = await connectTo(server);
  /** Makes a call for each letter's session, and gives the ranks that they named. */
  async function ranksOf(sessions) {
    for (const sessionId of sessions) await sampleOn(engine, { sessionId });
    return server.calls.splice(0).map(({ rank }) => rank);
  }
  return { server, engine, ranksOf };
}

function letAMinutePass() {
  vi.setSystemTime(Date.now() + 60_000);
  onTestFinished(() => vi.useRealTimers());
}

describe.each(["vllm", "vllm-generate", "sglang, incremental"])("on %s", (name) => {
  test("sessions spread evenly over the ranks, and each stays on its own", async () => {
    const { engine, ranksOf } = await start(name, { ranks: 3 });
    expect(await ranksOf("abcdeedcba")).toEqual([0, 1, 2, 0, 1, 1, 0, 2, 1, 0]);
    for (const id of "be") engine.release(id);
    expect(await ranksOf("fgh")).toEqual([1, 1, 2]);
  });

  test("one rank is not named, until the server has grown", async () => {
    const { server, ranksOf } = await start(name);
    expect(await ranksOf("ab")).toEqual([undefined, undefined]);
    server.ranks = 2;
    letAMinutePass();
    await eventually(async () => expect((await ranksOf("ab")).sort()).toEqual([0, 1]));
  });

  test("a call for a rank that has gone is answered, and its session moves", async () => {
    const { server, ranksOf } = await start(name, { ranks: 3 });
    await ranksOf("abc");
    server.ranks = 2;
    expect(await ranksOf("ccbc")).toEqual([undefined, 0, 1, 0]);
  });
});

test("SGLang's abort for a rank that has stopped is not taken for a weight update", async () => {
  const stopped = { meta_info: { finish_reason: { type: "abort", message: "DP rank 1 is not active." } } };
  const tamper = (events, { rank }) => rank === 1 && events.splice(0, Infinity, stopped);
  const { ranksOf } = await start("sglang, incremental", { ranks: 2, tamper });
  expect(await ranksOf("abb")).toEqual([0, 1, undefined, 0]);
});

test("each gateway begins at a rank of its own", async () => {
  const { ranksOf } = await start("vllm", { ranks: 4 }, 0.8);
  expect(await ranksOf("abcde")).toEqual([3, 0, 1, 2, 3]);
});

test("any other refusal is the call's, and costs no rank", async () => {
  const { server, ranksOf } = await start("vllm", { ranks: 2 });
  server.status = 400;
  letAMinutePass();
  await expect(ranksOf("a")).rejects.toThrow("HTTP 400");
  server.status = null;
  expect(await ranksOf("ab")).toEqual([0, 1]);
});

test.each([
  ["no metrics", undefined],
  ["a router's metrics", () => [1, 2].map((at) => `vllm:num_requests_running{server="${at}"} 0.0\n`).join("")],
])("a vLLM with %s chooses its ranks itself", async (_, metrics) => {
  const server = await startServer("vllm", { ranks: 2 });
  server.routes["/metrics"] = metrics;
  await sampleOn(await connectTo(server));
  expect(server.calls).toMatchObject([{ rank: undefined }]);
});
