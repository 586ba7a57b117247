// Each fast path against the plain way to the same result.

import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { z } from "zod";
import { parseBody, validate } from "../../../common/http/body.js";
import { chatCompletions } from "../../../gateway/dialects/chat/chat.js";
import { readImage } from "../../../gateway/dialects/images.js";
import { messagesCount } from "../../../gateway/dialects/messages/messages.js";
import { ServerHttp } from "../../../gateway/engines/http.js";
import { format } from "../../../gateway/engines/vllm.js";
import { checkOnce } from "../../../gateway/fast/check-once.js";
import { EchoFilter } from "../../../gateway/fast/echo-filter.js";
import { idsJson } from "../../../gateway/fast/ids-json.js";
import { knownDigests } from "../../../gateway/fast/known-digests.js";
import { knownImages } from "../../../gateway/fast/known-images.js";
import { KnownPrompts } from "../../../gateway/fast/known-prompts.js";
import { requestCache } from "../../../gateway/fast/request-cache.js";
import { usualEvents } from "../../../gateway/fast/usual-events.js";
import { Scanner } from "../../../gateway/model/families/scanner.js";
import { loadModel } from "../../../gateway/model/model.js";
import { TEXT_REPLY } from "../../../gateway/model/probes.js";
import { afterEcho, afterMessage } from "../../../gateway/tree/history.js";
import { promptDigest } from "../../../gateway/turn/digests.js";
import { Rope } from "../../../sidecar/link/rope.js";
import { NOTHING_STORED } from "../../support/field-walk.js";
import { damagedText } from "../../support/fuzz.js";
import { system, TOOLS, user } from "../../support/gateway.js";
import { TEMPLATE, textOf, VOCAB_SIZE, writeModel } from "../../support/model.js";
import { greyPng } from "../../support/toy-model.js";

const seeded = (numRuns) => ({ seed: 8, numRuns });

describe("a body that repeats a history", () => {
  const ITEMS = [
    '{"a":"x"}',
    '{"a":"x\\"]}"}',
    '"\\\\"',
    "1",
    "12",
    "1.0",
    "[[],{}]",
    '"é😀,"',
    "null",
    '{"messages":[1]}',
  ];
  const space = fc.constantFrom("", "", "", " ", "\r\n ");
  const member = fc.constantFrom(
    '"model":"m"',
    '"tools":[{"input":[2]}]',
    '"messages":[7]',
    '"input":"x"',
    '"__proto__":{}',
  );
  const step = fc.record({
    cut: fc.constantFrom(0, 0, 0, 1, 3, 99),
    add: fc.array(
      fc.tuple(space, fc.constantFrom(...ITEMS), space).map((parts) => parts.join("")),
      { maxLength: 4 },
    ),
    key: fc.constantFrom("messages", "messages", "contents", "m\\u0065ssages"),
    before: fc.array(member, { maxLength: 1 }),
    after: fc.array(member, { maxLength: 1 }),
    damage: fc
      .option(fc.tuple(fc.nat(), fc.constantFrom(...Buffer.from('"\\,]}[3 '), 0, 0xc3, 0xff)), { freq: 2 })
      .chain((damage) => fc.constantFrom(null, damage)),
  });
  const plain = (bytes) => {
    try {
      return parseBody(bytes);
    } catch {
      return undefined;
    }
  };

  const parserOf =
    (cache, cut = 0, session = "s") =>
    (body) =>
      cache.parse(session, new Rope([body.subarray(0, cut), body.subarray(cut)].filter(({ length }) => length)))?.value;
  const bytesOf = (value) => Buffer.from(JSON.stringify(value));

  test("parses as it would alone, or is left to the plain parser", () => {
    let reused = 0;
    fc.assert(
      fc.property(fc.array(step, { maxLength: 12 }), fc.constantFrom(20, 1e6), fc.nat(40), (steps, bytes, cut) => {
        const parse = parserOf(requestCache(bytes), cut);
        const seen = new Set();
        let items = [];
        for (const { cut, add, key, before, after, damage } of steps) {
          items = [...items.slice(0, Math.max(items.length - cut, 0)), ...add];
          const body = Buffer.from(`{${[...before, `"${key}": [${items}]`, ...after]}}`);
          if (damage) body[damage[0] % body.length] = damage[1];
          const fast = parse(body);
          if (fast === undefined) continue;
          expect(JSON.stringify(fast)).toBe(JSON.stringify(plain(body)));
          const objects = [fast[key] ?? []].flat().filter((item) => typeof item === "object" && item);
          reused += objects.filter((item) => seen.has(item)).length;
          for (const item of objects) seen.add(item);
        }
      }),
      seeded(2000),
    );
    expect(reused).toBeGreaterThan(500);
  });

  test.each([0, 5000, 900_000])("shares the items and the other fields, with %i bytes before them", (bytes) => {
    const cache = requestCache(1e7);
    const tools = [{ name: "t".repeat(30_000) }];
    const read = (...input) =>
      cache.parse("s", new Rope([bytesOf({ instructions: '"é'.repeat(bytes / 4), input, tools })]));
    const [first, second] = [read({ a: "é" }), read({ a: "é" }, { b: 1 })];
    expect(second.value.input[0]).toBe(first.value.input[0]);
    expect(second.value.tools).toBe(first.value.tools);
    expect(second.parsedBytes).toBe('{"b":1}'.length);
  });

  test("shares with its own conversation, when another has come between", () => {
    const parse = parserOf(requestCache(1e7));
    const history = (name, length) => bytesOf({ messages: Array.from({ length }, (_, at) => user(name + at)) });
    const [main, side] = [parse(history("main", 9)), parse(history("side", 9))];
    expect(parse(history("main", 11)).messages[8]).toBe(main.messages[8]);
    expect(parse(history("side", 11)).messages[8]).toBe(side.messages[8]);
  });

  test("is kept only while there is room, which a session gives back", () => {
    const [cache, body] = [requestCache(1000), bytesOf({ messages: [user("x".repeat(600))] })];
    const isKept = (session) =>
      new Set([body, body].map((each) => parserOf(cache, 0, session)(each).messages)).size === 1;
    expect([isKept("a"), isKept("b")]).toEqual([true, false]);
    cache.release("a");
    expect(isKept("b")).toBe(true);
  });

  test("counts for its whole length, however often it repeats one piece", () => {
    const base = new Rope([Buffer.from("x".repeat(400))]);
    const pieces = [Buffer.from('{"a":["'), ...Array(9).fill(base.pieces[0]), Buffer.from('"]}')];
    const [cache, body] = [requestCache(1000), new Rope(pieces, base, 10)];
    expect(cache.parse("s", body).value.a).not.toBe(cache.parse("s", body).value.a);
  });

  test.each([
    [61, true],
    [62, true],
    [63, false],
  ])("meets the limit on nesting as the plain parser does, with %i levels in an item", (depth, isTaken) => {
    const nested = "[".repeat(depth) + "]".repeat(depth);
    for (const body of [`{"messages":[${nested}]}`, `{"a":[${nested}]}`].map((text) => Buffer.from(text)))
      expect([plain, parserOf(requestCache(1e7))].map((parse) => parse(body) !== undefined)).toEqual([
        isTaken,
        isTaken,
      ]);
  });

  test("meets the limit on values at the same size", () => {
    const body = (last) => Buffer.from(JSON.stringify({ messages: [Array(199_990).fill(0), Array(last).fill(0)] }));
    const accepted = (parse) => [0, 6, 7].map((last) => parse(body(last)) !== undefined);
    expect(accepted(plain)).toEqual([true, true, false]);
    expect(accepted(parserOf(requestCache(1e7)))).toEqual([true, true, false]);
  });
});

test("a list whose items are checked once gives the same values and the same errors", () => {
  const item = z.object({ role: z.enum(["a", "b"]), text: z.string().transform((text) => `${text}!`) });
  const schemas = [item, item.extend({ text: z.string() })];
  const pool = [{ role: "a", text: "" }, { role: "b", text: "x", more: 1 }, { role: "c" }, null, 3, []];
  const outcome = (check, schema, list) => {
    try {
      return list.map((each, at) => check(schema, each, [at]));
    } catch (error) {
      return error.message;
    }
  };
  fc.assert(
    fc.property(fc.constantFrom(...schemas), fc.array(fc.constantFrom(...pool), { maxLength: 4 }), (schema, list) => {
      expect(outcome(checkOnce, schema, list)).toEqual(outcome(validate, schema, list));
    }),
    seeded(300),
  );
});

test("a request whose fields are checked one by one gives the same values and the same errors", () => {
  const fields = { list: z.array(z.int()).default([]), name: z.string().nullish(), size: z.int() };
  const plain = z.object({ ...fields, text: z.preprocess((value) => value ?? "none", z.string()) });
  const schemas = [plain, z.strictObject(fields), z.looseObject(fields), plain.refine(({ size }) => size > 1)];
  const value = fc.constantFrom(1, 2, "a", null, [1], ["a"]);
  const body = fc.record({ size: value, list: value, name: value, text: value, other: value }, { requiredKeys: [] });
  const outcome = (check, schema, each) => {
    try {
      return check(schema, each);
    } catch (error) {
      return error.message;
    }
  };
  fc.assert(
    fc.property(fc.constantFrom(plain, plain, ...schemas), body, (schema, each) => {
      expect(outcome(checkOnce, schema, each)).toEqual(outcome(validate, schema, each));
    }),
    seeded(5000),
  );
});

test("a known digest is the one that would be computed", () => {
  const word = fc.constantFrom("a", "b");
  const name = fc.constantFrom(undefined, "n");
  const call = fc.record({ id: word, name: word, arguments: fc.constantFrom("{}", '{"a":1}') });
  const message = fc.oneof(
    fc.record({ role: fc.constantFrom("user", "system"), content: word, name }),
    fc.record({ role: fc.constant("tool"), content: word, toolCallId: word, name }),
    fc.record({
      role: fc.constant("assistant"),
      content: word,
      reasoning: word,
      toolCalls: fc.array(call, { maxLength: 2 }),
    }),
  );
  const digests = knownDigests();
  fc.assert(
    fc.property(word, message, (history, each) => {
      expect(digests(afterMessage, history, each, 0)).toBe(afterMessage(history, each));
      if (each.role === "assistant") expect(digests(afterEcho, history, each, 0)).toBe(afterEcho(history, each));
    }),
    seeded(20_000),
  );
});

test("a known image is the one that would be read, and is not read again", () => {
  // All have one length and one ending.
  const texts = [1, 2, 3].map((grey) => Buffer.concat([greyPng(grey)], 300).toString("base64"));
  fc.assert(
    fc.property(fc.array(fc.constantFrom(...texts, greyPng(0, 4).toString("base64"))), (sent) => {
      const memo = knownImages(2 ** 20);
      for (const text of sent) {
        expect(memo(readImage, text)).toEqual(readImage(text));
        expect(memo(expect.fail, text)).toEqual(readImage(text));
      }
    }),
    seeded(100),
  );
});

test("a prompt's JSON is that of JSON.stringify", () => {
  const id = fc.oneof(
    fc.nat(20),
    fc.nat(300_000),
    fc.nat(2 ** 32 - 1),
    fc.constantFrom(2 ** 18 - 1, 2 ** 18, 2 ** 32 - 1),
  );
  fc.assert(
    fc.property(fc.array(id, { maxLength: 200 }), (ids) => {
      expect(idsJson(Uint32Array.from(ids)).toString()).toBe(JSON.stringify(ids));
    }),
    seeded(1000),
  );
});

test("a prompt that is written onto an earlier one has the JSON and the digest that it would have alone", () => {
  const step = fc.record({
    session: fc.constantFrom("a", "a", "b", "c"),
    cut: fc.constantFrom(0, 0, 0, 1, 99),
    add: fc.array(fc.constantFrom(1, 11, 111, 2 ** 32 - 1), { maxLength: 6 }),
    tail: fc.constantFrom("}", ',"é":12345678901234567890}'),
    ends: fc.constantFrom(true, true, false),
  });
  fc.assert(
    fc.property(fc.array(step, { maxLength: 40, size: "max" }), fc.constantFrom(0, 300, 1e6), (steps, mostBytes) => {
      const prompts = new KnownPrompts(mostBytes);
      const last = { a: [], b: [], c: [] };
      const underWay = [];
      for (const { session, cut, add, tail, ends } of steps) {
        last[session] = [...last[session].slice(0, -cut || undefined), ...add];
        const written = prompts.write(session, Uint32Array.from(last[session]), '{"p":', tail);
        const plain = JSON.stringify(last[session]);
        expect([written.json.toString(), written.digest]).toEqual([plain, promptDigest(plain)]);
        underWay.push([written.bytes, `{"p":${plain}${tail}`]);
        for (const [bytes, text] of underWay) expect(bytes.toString()).toBe(text);
        if (ends) written.giveBack?.(underWay.pop());
      }
    }),
    seeded(500),
  );
});

test.each([
  [
    "Chat Completions",
    chatCompletions,
    [
      system("x-anthropic-billing-header: 1\nBe brief."),
      user([{ type: "image_url" }]),
      { role: "assistant", content: "A.", refusal: "No." },
      { role: "assistant", tool_calls: [{ id: "a", function: { name: "ls", arguments: "{}" } }] },
      { role: "tool", tool_call_id: "a", content: "x" },
    ],
  ],
  [
    "Messages",
    messagesCount,
    [
      user([{ type: "image" }]),
      { role: "assistant", content: [{ type: "redacted_thinking" }, { type: "text", text: "A." }] },
      { role: "assistant", content: [{ type: "tool_use", id: "a", name: "ls", input: {} }] },
      user([{ type: "tool_result", tool_use_id: "a", content: "x" }]),
    ],
  ],
])("%s lowers an item that it has met as it would a new one", (_, dialect, items) => {
  const lower = (messages, check) => dialect.read({ messages: [user("Go."), ...messages] }, NOTHING_STORED, check).call;
  fc.assert(
    fc.property(fc.array(fc.constantFrom(...items), { minLength: 1 }), (messages) => {
      expect(lower(messages, checkOnce)).toEqual(lower(JSON.parse(JSON.stringify(messages)), validate));
    }),
    seeded(300),
  );
});

const loadTestModel = (template) =>
  loadModel(writeModel({ template }), { reasoningHistory: "keep", specialTokens: "text" });

test("text from the table of whole tokens is that of their bytes", async () => {
  const { tokenizer } = await loadTestModel(TEMPLATE);
  const part = fc.oneof(
    fc.constantFrom("é", "日", "😀", "\ufeff").map((char) => [...Buffer.from(char)]),
    fc.array(fc.constantFrom(0xc3, 0xe6, 0x97, 0xf0, 0x9f, 0x41, VOCAB_SIZE), { maxLength: 2 }),
    fc.array(fc.nat(VOCAB_SIZE - 1), { maxLength: 2 }),
  );
  fc.assert(
    fc.property(fc.array(part), (parts) => {
      const ids = parts.flat();
      const plain = textOf(ids.filter((id) => id < VOCAB_SIZE));
      const scanner = new Scanner(tokenizer, []);
      const scanned = [...ids.map((id) => scanner.push(id)), scanner.flush()];
      expect([tokenizer.decode(ids), scanned.join("")]).toEqual([plain, plain]);
    }),
    seeded(2000),
  );
});

test("a seam is the same with a known opening as without", async () => {
  const { seams } = await loadTestModel(`{{ greeting }}{{ strftime_now("%Y") }}${TEMPLATE}`);
  const following = fc.record({
    system: fc.constantFrom(undefined, system("Be brief.")),
    tools: fc.constantFrom([], TOOLS),
    templateArgs: fc.constantFrom({}, {}, { greeting: "Hi." }),
    messages: fc.constant([user("Go on.")]),
  });
  fc.assert(
    fc.property(following, fc.constantFrom(new Date(0), new Date(1e12)), (each, date) => {
      const seam = seams.afterReply(TEXT_REPLY, each, date);
      expect(seam).toContain("Go on.");
      expect(seam).toBe(seams.afterReply(TEXT_REPLY, each, new Date(date)));
    }),
    seeded(100),
  );
});

test("an echo is left out only if it is the prompt, wherever the reply is cut into chunks", () => {
  const prompt = "[1,22,333]";
  const echo = fc.constantFrom(
    prompt,
    prompt,
    "[1,22,334]",
    "[1,22,333,4]",
    "[1,22]",
    "[1, 22, 333]",
    "null",
    "[1,22,33",
  );
  const reply = (ids) => `{"text":${JSON.stringify(`"prompt_token_ids":${prompt}`)},"prompt_token_ids":${ids}`;
  let dropped = 0;
  fc.assert(
    fc.property(echo, fc.constantFrom("", ',"a":1}'), fc.array(fc.nat(90), { maxLength: 4 }), (ids, end, cuts) => {
      const bytes = Buffer.from(reply(ids) + end);
      const places = [0, ...cuts.toSorted((a, b) => a - b)];
      const filter = new EchoFilter(Buffer.from(prompt));
      const passed = places.map((from, at) => filter.push(bytes.subarray(from, places[at + 1])));
      const text = Buffer.concat([...passed, filter.flush()]).toString();
      if (ids === prompt && text === reply("null") + end) dropped++;
      else expect(text).toBe(bytes.toString());
    }),
    seeded(2000),
  );
  expect(dropped).toBeGreaterThan(200);
});

test("vLLM's events give the same tokens and the same failure, whether they are matched or parsed", async () => {
  const eventOf = (at, { text = "a", ...more } = {}) =>
    JSON.stringify({
      ...{ id: "cmpl-1", object: "text_completion", created: 1, model: "m" },
      choices: [
        {
          ...{ index: 0, text, finish_reason: null, prompt_token_ids: null, token_ids: [at], ...more },
          logprobs: { text_offset: [0], token_logprobs: [-at / 7], tokens: [text], top_logprobs: [{ [text]: -1e-7 }] },
        },
      ],
      usage: { prompt_tokens: 2, total_tokens: 2 + at, completion_tokens: at },
    });
  const PIECES = ['"', "\\", "0", "-", ".", "e", ",", "null", "\n", '"error":1,', '"token_ids":[9],'];
  const odd = (at) =>
    fc.oneof(
      fc
        .constantFrom({ text: '"\\\n😀' }, { finish_reason: "abort" }, { prompt_token_ids: [1, 3] }, { token_ids: [] })
        .map((more) => eventOf(at, more)),
      fc.constant(eventOf(at + 1)),
      damagedText([eventOf(at)], PIECES),
    );
  const events = fc.tuple(
    ...[1, 2, 3, 4, 5, 6].map((at) =>
      fc.oneof({ arbitrary: fc.constant(eventOf(at)), weight: 4 }, { arbitrary: odd(at), weight: 1 }),
    ),
  );
  const http = new ServerHttp("http://127.0.0.1:1", undefined, 1000);
  let matched = 0;
  const counting = () => {
    const usual = usualEvents();
    return { ...usual, match: (text) => usual.match(text) && ++matched && usual.match(text) };
  };
  async function outcome(fastPaths, texts, cut) {
    const tokens = [];
    const sink = {
      notePrompt() {},
      push: ({ ids, logprobs }) => tokens.push(...ids.map((id, at) => [id, logprobs[at]])),
    };
    http.stream = async function* () {
      yield* [texts.slice(0, cut), texts.slice(cut), [eventOf(7, { finish_reason: "stop" })]];
    };
    const request = { sessionId: "", promptIds: Uint32Array.of(1, 2), sampling: { max_tokens: 9 }, stopIds: [] };
    const ending = await format({ fastPaths })
      .generate({ http, model: { id: "m" } }, request, sink)
      .catch(String);
    return [tokens, ending];
  }
  await fc.assert(
    fc.asyncProperty(events, fc.nat(6), async (texts, cut) => {
      expect(await outcome({ usualEvents: counting }, texts, cut)).toEqual(await outcome({}, texts, cut));
    }),
    seeded(400),
  );
  expect(matched).toBeGreaterThan(500);
});
