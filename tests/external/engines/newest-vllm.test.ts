// Routes, weight versions and images on the newest vLLM, through the gateway.
import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { sessionResultSchema } from "../../../common/api.js";
import { FAST_PATHS } from "../../../gateway/fast/fast-paths.js";
import { loadModel } from "../../../gateway/model/model.js";
import { auditSession } from "../../../gateway/store/audit.js";
import { checkImages, checkRoutes } from "../../../src/app/checks/experts-and-images.js";
import { post, startSession, user, weightsOf } from "../../support/gateway.js";
import { folderOf, gapTo, python } from "../../support/real-models.js";
import { never } from "../../support/runner.js";
import { connectTo } from "../../support/sampling.js";
import { greyPng, showing } from "../../support/toy-model.js";
import { CHOSEN, launchNewestVllm } from "./launch.js";

const BOUND = 0.001;
const NO_TOOLS = { tools: undefined };

/** The server lasts for the tests of one `describe`. */
function serving(folder, ...flags) {
  let server: Awaited<ReturnType<typeof launchNewestVllm>>;
  beforeAll(async () => {
    server = await launchNewestVllm(folder, ...flags);
  });
  afterAll(() => server?.stop());
  const metric = async (key) =>
    Number((await (await fetch(`${server.url}/metrics`)).text()).match(`\nvllm:${key}{.*} (.+)`)[1]);

  const options = { timeoutMs: 900_000, logprobsMode: "processed_logprobs", fastPaths: FAST_PATHS };
  const connect = (kind) => connectTo({ kind, url: server.url }, options);

  async function start(kind, flags, max_tokens) {
    const client = await connect(kind);
    const spec = { sampling: { temperature: 0.8, max_tokens } };
    const gateway = await startSession({ client, modelFolder: folder, flags, spec });
    async function onlyRow() {
      const { store, session_id: id } = gateway;
      const result = await gateway.finalize();
      expect(auditSession(store, store.session(id), sessionResultSchema.parse(result)).problems).toEqual([]);
      expect(result.trajectories).toHaveLength(1);
      return result.trajectories[0];
    }
    return { ...gateway, ...weightsOf(gateway.url), onlyRow };
  }

  return {
    start,
    stop: () => server.stop(),
    tell: async (route, body) => expect((await post(server.url + route, body, JSON_BODY)).status).toBe(200),
    connect,
    /** Starts the call, and gives it once the server has sampled two tokens for it. */
    async underWay(call) {
      const before = await metric("generation_tokens_total");
      const reply = call();
      while ((await metric("generation_tokens_total")) < before + 2) await Promise.race([sleep(200), reply]);
      return { reply };
    },
  };
}

const JSON_BODY = { "content-type": "application/json" };

describe.skipIf(!CHOSEN.includes("vllm-next"))("vllm-next, if chosen", () => {
  describe("with experts", () => {
    const folder = folderOf("ibm-granite/granite-3.1-1b-a400m-instruct");
    const server = serving(folder, "--max-model-len", 256, "--enable-return-routed-experts");
    const STORY = user("Write a long story about a lighthouse.");

    async function rowAcrossAborts(kind) {
      await server.tell("/update_weight_version", { new_version: "1" });
      const { chat, pause, resume, onlyRow } = await server.start(kind, { routed_experts: true }, 6);
      const first = await server.underWay(() => chat([STORY], NO_TOOLS));
      await pause();
      await server.tell("/update_weight_version", { new_version: "2" });
      await resume(2);
      const messages = [STORY, await first.reply, user("Now write a long poem about it.")];
      const second = await server.underWay(() => chat(messages, NO_TOOLS));
      await server.tell("/abort_requests", {});
      await second.reply;
      return onlyRow();
    }

    test("both kinds give routes and versions across a pause and an abort of its own", async () => {
      const rows = [await rowAcrossAborts("vllm-generate"), await rowAcrossAborts("vllm")];
      // Two copies of the model need too much memory.
      await server.stop();
      for (const row of rows) {
        expect(row.response_mask.join("")).toMatch(/^1{6}0+1{6}$/);
        expect(row.routed_experts.shape).toEqual([row.prompt_ids.length + row.response_ids.length - 1, 24, 8]);
        // The gateway was never told of the first version, which only the abort's last event gives.
        expect(row.version_spans.map(({ version }) => version)).toEqual([1, 2, 2]);
      }
      const passes = { replayed: { replay: true }, shifted: { replay: true, shift: 1 } };
      const scores = await python("tests/external/moe/replay.py", { folder, rows, passes });
      const gap = (name) =>
        gapTo(
          `routes ${name}`,
          rows,
          scores[name].map(({ logprobs }) => logprobs),
        ).mean;
      expect(gap("replayed")).toBeLessThan(BOUND);
      expect(gap("shifted")).toBeGreaterThan(BOUND);
    });
  });

  describe("with images", () => {
    const folder = folderOf("HuggingFaceTB/SmolVLM-256M-Instruct");
    const size = { longest_edge: 512 };
    const server = serving(
      folder,
      ...["--max-model-len", 512, "--mm-processor-kwargs", JSON.stringify({ size })],
      ...["--limit-mm-per-prompt", JSON.stringify({ image: 2 }), "--skip-mm-profiling"],
    );

    test("vllm-generate gives one row for an image in each of two turns", async () => {
      const { chat, onlyRow } = await server.start("vllm-generate", {}, 4);
      const images = [greyPng(0, 64), greyPng(255, 64)];
      const questions = ["What colour is this?", "And this?"];
      const messages = [];
      for (const [at, text] of questions.entries()) {
        messages.push(user([...showing(images[at]).content, { type: "text", text }]));
        messages.push(await chat(messages, NO_TOOLS));
      }

      const row = await onlyRow();
      const files = images.map((bytes) => bytes.toString("base64"));
      const scores = await python("tests/external/images/score.py", { folder, size, questions, row, files });
      const ids = [...row.prompt_ids, ...row.response_ids];
      expect(row.images.map(({ start, end }) => ids.slice(start, end))).toEqual(scores.runs);
      expect(gapTo("vllm-generate, images as exported", [row], [scores.exported]).mean).toBeLessThan(BOUND);
      expect(gapTo("vllm-generate, images swapped", [row], [scores.swapped]).mean).toBeGreaterThan(BOUND);
    });

    test("check passes its images, and finds that it gives no routes", async () => {
      const model = await loadModel(folder, { reasoningHistory: "keep", specialTokens: "parse" });
      const engine = await server.connect("vllm-generate");
      expect(await checkImages(model, engine, never)).toMatchObject([{ level: "ok" }]);
      expect(await checkRoutes(model, engine, never)).toMatchObject({
        level: "failed",
        text: expect.stringContaining("--enable-return-routed-experts"),
      });
    });
  });
});
