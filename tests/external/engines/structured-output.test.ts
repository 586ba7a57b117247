import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { z } from "zod";
import { convertToGguf } from "../../../gateway/engines/embedded/convert.js";
import { startEmbedded } from "../../../gateway/engines/embedded/embedded.js";
import { cli } from "../../support/cli.js";
import { ok, startTestGateway, user, weightsOf } from "../../support/gateway.js";
import { never } from "../../support/runner.js";
import { connectTo } from "../../support/sampling.js";
import { expectTrueLogprobs } from "../../support/transformers.js";
import { CHOSEN, CONTEXT, FOLDER, LAUNCH, SERVERS } from "./launch.js";

const Capital = z.strictObject({ city: z.string().max(20) });
/** No model of this size writes these keys, in this shape, by itself. */
const Unlikely = z.strictObject({
  zq_日本語: z.enum(["🙂", "🎉"]),
  xv: z.array(z.strictObject({ k: z.boolean().nullable() })).length(2),
});
const Nested = z.strictObject({
  code: z
    .string()
    .regex(/^(?!zzz)/)
    .max(8),
  get next() {
    return z.array(Nested).max(0);
  },
});

const TARGETS = {
  ...SERVERS,
  embedded: { kinds: ["embedded"], mode: "processed_logprobs", limits: SERVERS.llamacpp.limits },
};
const startInProcess = async () =>
  startEmbedded({
    modelName: "policy",
    ggufPath: await convertToGguf(FOLDER, () => {}, never),
    contextLength: CONTEXT,
  });

for (const [name, { kinds, mode, limits }] of Object.entries(TARGETS)) {
  // The embedded engine is llama.cpp too.
  if (!CHOSEN.includes(name === "embedded" ? "llamacpp" : name)) {
    test.skip(`${name}: ENGINES leaves it out`);
    continue;
  }

  describe(`structured output on a real ${name}`, () => {
    let server: Awaited<ReturnType<typeof LAUNCH.vllm>> | undefined;
    beforeAll(async () => {
      // This vLLM's CPU build crashes on a batch in which only some requests have a grammar.
      server = await LAUNCH[name]?.(...(name === "vllm" ? ["--max-num-seqs", 1] : []));
    });
    afterAll(() => server?.stop());

    /** `onGrammar(sink)` runs at each request that has a schema. */
    async function setUp(kind, onGrammar = (_sink) => {}) {
      const options = { timeoutMs: 600_000, logprobsMode: mode };
      const engine = server ? await connectTo({ kind, url: server.url }, options) : await startInProcess();
      const generate = (request, sink, signal) => {
        if (request.schema) onGrammar(sink);
        return engine.generate(request, sink, signal);
      };
      const gateway = await startTestGateway({
        client: Object.create(engine, { generate: { value: generate } }),
        modelFolder: FOLDER,
      });
      async function play(question, schema, sampling) {
        const session = await gateway.session({ sampling: { max_tokens: 100, ...sampling } });
        const response_format = { type: "json_schema", json_schema: { name: "answer", schema } };
        const { message, finish_reason } = (await ok(session.request([user(question)], { tools: [], response_format })))
          .choices[0];
        await session.chat([user(question), message, user("Thanks!")], { tools: [], max_tokens: 4 });
        const warnings = (await session.status()).warnings.map(({ code }) => code);
        const { trajectories, excluded, faults } = await session.finalize();
        expect([trajectories.length, faults]).toEqual([1, []]);
        const left = Object.fromEntries(excluded.map(({ reason, tokens }) => [reason, tokens]));
        return { text: message.content, isCut: finish_reason === "length", row: trajectories[0], left, warnings };
      }
      async function check(title, episodes) {
        const audit = await cli(["audit", "--store", gateway.folder]);
        expect(audit.code, audit.stdout).toBe(0);
        for (const { row, left } of episodes)
          expect(row.response_mask.slice(0, left.constrained ?? 0)).not.toContain(1);
        expectTrueLogprobs(
          `${kind}, ${title}`,
          FOLDER,
          episodes.map(({ row }) => row),
          limits,
        );
      }
      return { ...weightsOf(gateway.url), play, check };
    }

    describe.each(kinds)("as %s", (kind) => {
      test("answers fit, and every logprob that is trained is the model's own, with no grammar", async () => {
        const { play, check } = await setUp(kind);
        const ask = (country) =>
          play(`What is the capital of ${country}?`, z.toJSONSchema(Capital), { temperature: 0.7, max_tokens: 40 });
        const episodes = await Promise.all(
          ["France", "Japan", "Peru", "Kenya", "Italy", "Canada", "Egypt", "Spain"].map(ask),
        );
        const whole = episodes.filter(({ isCut, warnings }) => !isCut && !warnings.includes("output_format_unmet"));
        const fromGrammar = whole.filter(({ left }) => left.constrained).length;
        console.log(
          `${kind}: of 8, ${whole.length - fromGrammar} drafts fitted, and ${fromGrammar} answers under a grammar`,
        );
        for (const { text } of whole) Capital.parse(JSON.parse(text));
        expect(fromGrammar).toBeGreaterThan(0);
        await check("structured", episodes);
      });

      test("a pause in the middle of a grammar starts the answer again", async () => {
        let paused: Promise<unknown> | undefined;
        const pauseOnce = () => {
          paused ??= gateway.pause().then(() => gateway.resume(2));
        };
        let requests = 0;
        const gateway = await setUp(kind, (sink) => {
          if (requests++ > 0) return;
          // These two send nothing until the answer is whole.
          if (kind === "llamacpp" || kind === "vllm-generate") return void setTimeout(pauseOnce, 50);
          const push = sink.push.bind(sink);
          sink.push = (batch) => {
            push(batch);
            if (sink.added >= 3) pauseOnce();
          };
        });
        await gateway.resume(1);
        const episode = await gateway.play("Say hello.", z.toJSONSchema(Unlikely), { temperature: 0 });
        await paused;
        expect(episode.warnings, episode.text).toEqual(["output_resampled"]);
        Unlikely.parse(JSON.parse(episode.text));
        // This release does not stream on that route, so the pause has waited for the answer.
        expect(requests).toBe(kind === "vllm-generate" ? 1 : 2);
        if (kind === "vllm" || kind === "embedded") expect(episode.left.interrupted).toBeGreaterThanOrEqual(3);
        expect(episode.left.constrained).toBeGreaterThan(20);
        expect(episode.row.version_spans.map(({ version }) => version)).toEqual([2]);
        await gateway.check("after a pause", [episode]);
      });

      test.each([
        ["recursion, and a pattern that looks ahead", Nested],
        [
          "a pattern for which llama.cpp silently drops the grammar",
          z.strictObject({
            n: z
              .string()
              .regex(/^\d*.*$/)
              .max(4),
          }),
        ],
      ])("an answer fits a schema with %s", async (_, schema) => {
        const { play } = await setUp(kind);
        const { text, left, warnings } = await play("Say hello.", z.toJSONSchema(schema), {
          temperature: 0,
          max_tokens: 50,
        });
        expect([left.constrained > 0, warnings], text).toEqual([true, ["output_resampled"]]);
        schema.parse(JSON.parse(text));
      });
    });
  });
}
