import { zodOutputFormat } from "@anthropic-ai/sdk/helpers/zod";
import { zodResponseFormat, zodTextFormat } from "openai/helpers/zod";
import { describe, expect, onTestFinished, test } from "vitest";
import { z } from "zod";
import { Pool } from "../../../gateway/engines/pool/pool.js";
import { auditRows } from "../../../gateway/tree/audit.js";
import { cli, eventually } from "../../support/cli.js";
import { anthropic, google, openAi } from "../../support/dialects.js";
import { gate } from "../../support/engine.js";
import { eventsOf, ok, openSession, startTestGateway, TOOLS, user, weightsOf } from "../../support/gateway.js";
import { bash, idOf, textOf, unmerged } from "../../support/model.js";
import { connectTo } from "../../support/sampling.js";
import { DOUBLES, expectTrueLogprobs, startServer } from "../../support/servers.js";

const SCHEMA = { type: "object", properties: { n: { type: "integer", minimum: 1 } }, required: ["n"] };
const format = (schema = SCHEMA) => ({ response_format: { type: "json_schema", json_schema: { name: "a", schema } } });
const FITS = '{"n": 1}';
const FORCED = '{"n": 22222}';
const PROSE = "It is one.";
const THOUGHT = "<think>\nhm\n</think>";
const END = "<|im_end|>";

/** Gives each of the replies in turn, and then the last for ever. */
const inTurn =
  (...replies) =>
  () =>
    replies.length > 1 ? replies.shift() : replies[0];

async function setUp({ double = "vllm", draft = PROSE, replicas = 1, spec, server: settings, ...options } = {}) {
  const given = { policy: () => draft, grammar: () => FORCED, card: { takes_schema: true }, ...settings };
  const servers = await Promise.all(Array.from({ length: replicas }, () => startServer(double, given)));
  const [server] = servers;
  const connect = (url) => connectTo({ kind: server.kind, url });
  const client = await Pool.open(
    servers.map(({ url }) => url),
    { connect },
  );
  onTestFinished(() => client.close());
  const gateway = await startTestGateway({ client, ...options });
  const session = await gateway.session(spec);
  const request = (more, messages = [user("go")]) => session.request(messages, { tools: [], ...format(), ...more });
  const ask = async (...args) => (await ok(request(...args))).choices[0];
  async function finish() {
    const result = await session.finalize();
    expect(auditRows(result.trajectories, gateway.store.turns(session.session_id)).problems).toEqual([]);
    for (const row of result.trajectories)
      expectTrueLogprobs(row.prompt_ids, row.response_ids, row.response_logprobs, row.response_mask);
    const row = result.trajectories.at(-1);
    const masked = (bit) => textOf(row?.response_ids.filter((_, at) => row.response_mask[at] === bit) ?? []);
    const excluded = Object.fromEntries(result.excluded.map(({ reason, tokens }) => [reason, tokens]));
    const warnings = (await session.status()).warnings.map(({ code }) => code);
    return { ...result, row, trained: masked(1), context: masked(0), excluded, warnings };
  }
  const constrained = () => servers.flatMap(({ calls }) => calls).filter(({ sampling }) => sampling.schema);
  return { ...gateway, ...session, ...weightsOf(gateway.url), server, servers, constrained, request, ask, finish };
}

/** Streams hold a reply under a grammar after three tokens, and whole replies before they are sent. */
function holdAnswers(server, times = 1) {
  const holds = [];
  server.before = (call, at) => {
    const place = DOUBLES[server.kind]?.reply ? 0 : 3;
    if (call.sampling.schema && at === place && holds.length < times) return holds[holds.push(gate()) - 1];
  };
  return async (count) => {
    await eventually(() => expect(holds).toHaveLength(count));
    return { open: holds[count - 1].open };
  };
}

describe("a draft that stands", () => {
  test.each([
    ["JSON that fits", FITS, FITS],
    ["one code fence", `\`\`\`json\n${FITS}\n\`\`\``, FITS],
    ["reasoning, and JSON", `${THOUGHT}\n\n${FITS}`, FITS],
    ["a call", `Let me see.\n${bash("ls")}`, "Let me see."],
  ])("%s is an ordinary turn, and its echo goes on in one row", async (_, draft, content) => {
    const { ask, finish, constrained } = await setUp({ draft });
    const { message } = await ask({ tools: TOOLS });
    expect(message.content).toBe(content);
    await ask({ tools: TOOLS }, [user("go"), message, user("again")]);
    const { trajectories, trained, excluded, warnings } = await finish();
    expect([trajectories.length, trained]).toEqual([1, (draft + END).repeat(2)]);
    expect([excluded, warnings, constrained()]).toEqual([{}, [], []]);
  });

  test.each([
    ["JSON", FITS, '{"n"', 1],
    ["reasoning", `${THOUGHT}${FITS}`, "", 0],
  ])("a token limit in its %s is a length stop, which is trained", async (_, draft, content, tries) => {
    const { ask, finish, constrained } = await setUp({ draft });
    const { message, finish_reason } = await ask({ max_tokens: 4 });
    expect([message.content ?? "", finish_reason]).toEqual([content, "length"]);
    expect(await finish()).toMatchObject({ row: { response_mask: [1, 1, 1, 1] }, warnings: [] });
    expect(constrained()).toHaveLength(tries);
  });

  test("so does one that never leaves its reasoning, with a warning", async () => {
    const { ask, finish } = await setUp({ draft: "<think>\nhm" });
    await ask();
    expect(await finish()).toMatchObject({ context: "", warnings: ["output_format_unmet"] });
  });
});

describe("a draft that does not fit", () => {
  test.each(Object.keys(DOUBLES))("on %s keeps its reasoning, and the grammar's answer is context", async (double) => {
    const { request, finish, constrained, resume } = await setUp({ double, draft: `${THOUGHT}\n\n${PROSE}` });
    await resume(7);
    const deltas = eventsOf(await (await request({ stream: true })).text()).map(({ choices }) => choices[0].delta);
    const joined = (field) => deltas.map((delta) => delta[field] ?? "").join("");
    expect([joined("reasoning_content"), joined("content")]).toEqual(["hm", FORCED]);

    const { row, trained, context, excluded, warnings } = await finish();
    expect([trained, context, warnings]).toEqual([THOUGHT, FORCED + END, ["output_resampled"]]);
    expect(row.version_spans).toEqual([{ start: 0, end: unmerged(THOUGHT).length, version: 7 }]);
    expect(excluded).toEqual({ constrained: FORCED.length + 1, unfit: PROSE.length + 3 });
    expect(constrained()).toMatchObject([
      { sampling: { schema: SCHEMA }, prompt: [...row.prompt_ids, ...unmerged(THOUGHT)] },
    ]);
  });

  test("with no reasoning trains nothing, keeps its age, and is the next turn's context", async () => {
    const alone = await setUp();
    await alone.ask();
    expect(await alone.finish()).toMatchObject({ trained: "", row: { version_spans: [] }, oldest_resumes: 0 });

    const { ask, finish } = await setUp({ server: { policy: inTurn(PROSE, FITS) } });
    await ask({}, [user("go"), (await ask()).message, user("again")]);
    const { trajectories, trained, context } = await finish();
    expect([trajectories.length, trained, context.startsWith(FORCED + END)]).toEqual([1, FITS + END, true]);
  });

  test("a call that the agent has not allowed is no answer", async () => {
    const { ask } = await setUp({ draft: bash("ls") });
    const tools = [...TOOLS, { type: "function", function: { name: "other" } }];
    const tool_choice = { type: "allowed_tools", allowed_tools: { mode: "auto", tools: [tools[1]] } };
    expect((await ask({ tools, tool_choice })).message.content).toBe(FORCED);
  });

  test("audit notices a grammar's token that is trained", async () => {
    for (const draft of [PROSE, THOUGHT + PROSE]) {
      const { ask, finish, store, session_id } = await setUp({ draft });
      await ask();
      const { row } = await finish();
      const forged = { ...row, response_mask: row.response_mask.with(-2, 1) };
      expect(auditRows([forged], store.turns(session_id)).problems).toHaveLength(1);
    }
  });

  test("no export and no token field gives those tokens a logprob, and the report counts them", async () => {
    const { ask, finish, folder } = await setUp({
      spec: { token_fields: true },
      server: { policy: inTurn(THOUGHT + PROSE, PROSE, FITS, FITS) },
    });
    const history = [user("go")];
    for (let turn = 0; turn < 4; turn++) history.push((await ask({}, history)).message, user("again"));
    const kept = unmerged(THOUGHT);
    expect([history[1].generation_token_ids, history[1].generation_log_probs.length]).toEqual([kept, kept.length]);
    expect(history[3]).not.toHaveProperty("generation_token_ids");
    const { row } = await finish();

    const json = async (...args) => JSON.parse((await cli([...args, "--store", folder])).stdout);
    const [atif, report] = await Promise.all([json("export", "--format", "atif"), json("report", "--json")]);
    const metrics = atif.steps.flatMap((step) => step.metrics ?? []);
    expect(metrics.flatMap(({ logprobs }) => logprobs)).toEqual(row.response_logprobs.filter(Boolean));
    expect([metrics[0].completion_token_ids, textOf(metrics[0].extra.constrained_token_ids)]).toEqual([
      kept,
      FORCED + END,
    ]);
    expect(report.runs[0].figures).toMatchObject({
      answer_shares: { resampled: 0.5, constrained: 0.5, unmet: 0 },
      trained_tokens_per_episode: row.response_mask.filter(Boolean).length,
      sampled_tokens_per_episode: kept.length + 2 * (PROSE.length + FORCED.length + FITS.length + 3),
    });
  });

  test("JSON that runs on to the limit is replaced by an answer that has room", async () => {
    const { ask } = await setUp({ draft: JSON.stringify(SCHEMA) });
    expect(await ask({ max_tokens: 20 })).toMatchObject({ message: { content: FORCED }, finish_reason: "stop" });
  });

  test("max_tokens bounds the reply, and an answer that it cuts is a length stop", async () => {
    const { ask, finish } = await setUp({ draft: THOUGHT + PROSE });
    const { message, finish_reason } = await ask({ max_tokens: unmerged(THOUGHT).length + 5 });
    expect([message.content, finish_reason]).toEqual([FORCED.slice(0, 5), "length"]);
    expect((await finish()).excluded).toEqual({ constrained: 5, unfit: 5 });
  });

  test("a call that is repeated for a missed reply gets the same answer, and nothing is sampled again", async () => {
    const { request, ask, finish, server, store, session_id, status } = await setUp({ draft: THOUGHT + PROSE });
    const held = holdAnswers(server);
    const leave = new AbortController();
    const first = request({ signal: leave.signal }).catch(() => "left");
    const hold = await held(1);
    leave.abort();
    expect(await first).toBe("left");
    // By the time that a later request is answered, the gateway has seen the first one's socket close.
    await status();
    hold.open();
    await eventually(() => expect(store.turns(session_id)).toHaveLength(1));
    expect([(await ask()).message.content, server.calls.length]).toEqual([FORCED, 2]);
    expect(await finish()).toMatchObject({ trained: THOUGHT, context: FORCED + END });
  });

  test("the budget counts dropped tokens, after a restart too", async () => {
    const spent = PROSE.length + FORCED.length + 2;
    const first = await setUp({ spec: { limits: { tokens: spent + 3 } } });
    await first.ask();
    expect((await first.status()).usage.completion_tokens, "what the runner holds against the budget").toBe(spent);
    await first.close();
    const { url, store } = await setUp({ folder: first.folder, draft: FITS });
    const again = async (content) => {
      const body = JSON.stringify({ messages: [user(content)], ...format() });
      const address = `${url}${new URL(first.base_url).pathname}/chat/completions`;
      return (await ok(fetch(address, { method: "POST", body }))).choices[0].message.content;
    };
    expect(await again("other")).toBe(FITS.slice(0, 3));
    expect(store.exclusions(first.session_id)).toContainEqual({ reason: "constrained", tokens: FORCED.length + 1 });
  });

  test("with the budget spent on the draft, the draft stands", async () => {
    const { ask, finish } = await setUp({ spec: { limits: { tokens: PROSE.length + 1 } } });
    expect((await ask()).message.content).toBe(PROSE);
    expect(await finish()).toMatchObject({ trained: PROSE + END, faults: [], warnings: ["output_format_unmet"] });
  });

  test("llama.cpp gets one request for a long answer, and an end token of its own is no part of it", async () => {
    const long = `{"n": ${"1".repeat(15)}, "more": "${"é".repeat(70)}"}`;
    const grammar = () => [...unmerged(long), idOf("</think>")];
    const { ask, constrained } = await setUp({ double: "llamacpp", server: { grammar } });
    expect([(await ask()).message.content, constrained().length]).toEqual([long, 1]);
  });
});

test.each([
  ["stands", `${THOUGHT}${FITS}`, 1],
  ["does not", `${THOUGHT}${PROSE}`, 22222],
])("the vendors' own parsers read an answer whose draft %s, whole and streamed", async (_, draft, n) => {
  const session = await setUp({ draft });
  const Answer = z.object({ n: z.int() });
  const [gpt, claude, gemini] = [openAi(session), anthropic(session), google(session)];
  const [model, messages] = ["policy", [user("go")]];
  const chat = { model, messages, response_format: zodResponseFormat(Answer, "a") };
  const responses = { model, input: "go", text: { format: zodTextFormat(Answer, "a") } };
  const message = { model, messages, max_tokens: 99, output_config: { format: zodOutputFormat(Answer) } };
  const content = (config) => ({ model, contents: "go", config: { responseMimeType: "application/json", ...config } });
  let streamed = "";
  for await (const { text } of await gemini.models.generateContentStream(content({ responseJsonSchema: SCHEMA })))
    streamed += text ?? "";
  const responseSchema = { type: "OBJECT", properties: { n: { type: "INTEGER" } } };
  expect([
    (await gpt.chat.completions.parse(chat)).choices[0].message.parsed,
    (await gpt.chat.completions.stream(chat).finalChatCompletion()).choices[0].message.parsed,
    (await gpt.responses.parse(responses)).output_parsed,
    (await gpt.responses.stream(responses).finalResponse()).output_parsed,
    (await claude.messages.parse(message)).parsed_output,
    (await claude.messages.stream(message).finalMessage()).parsed_output,
    JSON.parse((await gemini.models.generateContent(content({ responseSchema }))).text),
    JSON.parse(streamed),
  ]).toEqual(Array(8).fill({ n }));
  await session.finish();
});

describe("where a grammar does not help", () => {
  const MISSES = '{"n": 0}';
  const PADS = `{"n":${" ".repeat(3000)}`;

  test.each([
    ["a keyword that it does not cover", MISSES],
    ["whitespace without end", PADS],
  ])("after %s it is tried again, and at last the policy's own draft is given and trained", async (_, miss) => {
    const lucky = await setUp({ server: { grammar: inTurn(miss, miss, FORCED) } });
    expect((await lucky.ask()).message.content).toBe(FORCED);

    const { ask, finish, constrained } = await setUp({ server: { grammar: () => miss } });
    expect([(await ask()).message.content, constrained().length]).toEqual([PROSE, 3]);
    const { excluded, ...result } = await finish();
    expect(result).toMatchObject({ trained: PROSE + END, faults: [], warnings: ["output_format_unmet"] });
    expect(excluded).toEqual({ unfit: 3 * (miss === PADS ? 5 + 33 : miss.length + 1) });
  });

  test.each([
    ["has none", { double: "shim" }, { card: {} }, []],
    ["refuses the schema", {}, { refuses: () => true }, ["grammar_refused"]],
  ])("an engine that %s samples freely again, and that answer is trained", async (_, options, server, warned) => {
    const policy = inTurn(THOUGHT + PROSE, THOUGHT + MISSES, THOUGHT + FITS);
    const { ask, finish } = await setUp({ ...options, server: { policy, ...server } });
    expect((await ask()).message.content).toBe(FITS);
    const { trained, excluded, warnings } = await finish();
    expect([trained, warnings]).toEqual([THOUGHT + FITS + END, [...warned, "output_resampled"]]);
    expect(excluded).toEqual({ unfit: PROSE.length + MISSES.length + 2 });
  });

  test("an engine that cannot compile a pattern gets the rest of the schema", async () => {
    const properties = { pattern: { type: "string", pattern: "^(?!a)" } };
    const refuses = (schema) => JSON.stringify(schema).includes("(?!");
    const { ask, constrained } = await setUp({
      server: { refuses, grammar: inTurn('{"pattern": "a"}', '{"pattern": "b"}') },
    });
    expect((await ask(format({ properties }))).message.content).toBe('{"pattern": "b"}');
    expect(constrained()[0].sampling.schema).toEqual({ properties: { pattern: { type: "string" } } });
  });

  test("so does one that silently drops its grammar for a pattern, at temperature 0 too", async () => {
    const grammar = (schema) => (schema.pattern ? PROSE : '"7"');
    const { ask } = await setUp({ server: { grammar }, spec: { sampling: { temperature: 0 } } });
    expect((await ask(format({ type: "string", pattern: "^\\d$" }))).message.content).toBe('"7"');
  });

  test("an engine that ignores the schema has failed, and the policy is not scored", async () => {
    const { request, finish } = await setUp({ server: { grammar: undefined } });
    const response = await request();
    expect([response.status, await response.text()]).toEqual([502, expect.stringContaining("applied no grammar")]);
    expect(await finish()).toMatchObject({ trajectories: [], faults: [{ code: "engine_failed", recovered: false }] });
  });

  test("an invalid schema is refused before anything is sampled", async () => {
    const { request, server } = await setUp();
    const response = await request(format({ properties: { n: { type: "int" } } }));
    expect([response.status, await response.text(), server.calls]).toEqual([
      400,
      expect.stringContaining("#/properties/n/type"),
      [],
    ]);
  });

  test("a pattern that would run for years holds up no other session", async () => {
    const schema = { type: "string", pattern: "^(a+)+$" };
    const { ask, url } = await setUp({ draft: `"${"a".repeat(60)}b"`, server: { grammar: () => '"a"' } });
    let others = 0;
    let answer: string | undefined;
    const asked = ask(format(schema)).then(({ message }) => {
      answer = message.content;
    });
    for (; !answer && others < 20; others++) await (await openSession(url)).chat([user("hi")]);
    await asked;
    expect([answer, others > 2]).toEqual(['"a"', true]);
  });
});

describe("an answer under a grammar is never continued", () => {
  test.each(["vllm", "llamacpp"])("on %s a pause starts it again, and the third pause waits", async (double) => {
    const spec = { limits: { tokens: unmerged(THOUGHT + PROSE + FORCED).length + 2 + 3 } };
    const { ask, finish, server, constrained, weights, pause, resume } = await setUp({
      double,
      draft: THOUGHT + PROSE,
      spec,
    });
    await resume(0);
    const held = holdAnswers(server, 3);
    const asked = ask();
    for (const version of [1, 2]) {
      await held(version);
      await pause();
      await resume(version);
    }
    const last = await held(3);
    const pausing = pause();
    await eventually(async () => expect((await weights()).paused).toBe(true));
    last.open();
    await pausing;
    expect((await asked).message.content).toBe(FORCED);
    expect(new Set(constrained().map(({ prompt }) => prompt.join())).size).toBe(1);
    expect(await finish()).toMatchObject({ trained: THOUGHT, context: FORCED + END, row: { max_version: 0 } });
  });

  test("another replica starts it again, and the budget does not count what was lost", async () => {
    const spec = { limits: { tokens: PROSE.length + FORCED.length + 2 } };
    const { ask, finish, servers } = await setUp({ replicas: 2, spec });
    servers[0].tamper = (events, { sampling }) => sampling.schema && events.splice(3);
    expect((await ask()).message.content).toBe(FORCED);
    expect(servers[1].calls.map(({ prompt }) => prompt)).toEqual([servers[0].calls[0].prompt]);
    expect(await finish()).toMatchObject({ context: FORCED + END, excluded: { interrupted: 3 } });
  });

  test("an engine that aborts it every time has failed", async () => {
    const { request, server, constrained } = await setUp();
    server.tamper = (events, { sampling }) =>
      sampling.schema && events.splice(3, 99, { choices: [{ finish_reason: "abort" }] });
    expect([(await request()).status, constrained().length]).toEqual([502, 8]);
  });
});
