// One suite for all dialects, through the vendors' own clients.
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { eventually } from "../../support/cli.js";
import { anthropic, CLIENTS, DIALECTS, google, openAi, WAYS } from "../../support/dialects.js";
import { gate } from "../../support/engine.js";
import { startSession, startTestGateway } from "../../support/gateway.js";
import { bash, textOf, toolCall } from "../../support/model.js";

const REPLIES = [
  `<think>\nPlan é.\n</think>\n\nLooking 🙂\n${toolCall("bash", '{ "command":\n"ls" }')}\n${bash("pwd")}`,
  bash('echo "a\nb"'),
  "<think>\nSo.\n</think>\n\nAll done.\n",
  "You are welcome.",
];

async function converse(gateway, dialect, stream) {
  const session = await gateway.session();
  const client = CLIENTS[dialect](session);
  gateway.script(...REPLIES);
  client.say("List the files.");
  const first = await client.next(stream);
  client.answer([
    [first.calls[1], "/work"],
    [first.calls[0], "a.txt\n"],
  ]);
  const second = await client.next(stream);
  client.answer([[second.calls[0], ""]]);
  const third = await client.next(stream);
  client.say("Thanks.");
  const replies = [first, second, third, await client.next(stream)];
  return { warnings: (await session.status()).warnings, ...(await session.finish()), replies };
}

const withoutIds = (value) => JSON.parse(JSON.stringify(value).replace(/[0-9a-f]{24,32}/g, "ID"));

test("one conversation gives the same ids in all four dialects, streamed or not", async () => {
  const gateway = await startTestGateway();
  const seen = [];
  for (const { dialect, stream } of WAYS) {
    const { rows, trained, warnings } = await converse(gateway, dialect, stream);
    expect([rows.length, trained.length, warnings], dialect).toEqual([1, REPLIES.length, []]);
    seen.push([rows[0].prompt_ids, rows[0].response_ids, rows[0].response_mask]);
  }
  for (const each of seen) expect(each).toEqual(seen[0]);
  expect(textOf(seen[0][1])).toContain("<result>a.txt\n</result>\n<result>/work</result>");
});

test.each(DIALECTS)("fault 17: the %s client rebuilds from a stream what it gets in one piece", async (dialect) => {
  const gateway = await startTestGateway();
  const whole = await converse(gateway, dialect, false);
  const streamed = await converse(gateway, dialect, true);
  expect(withoutIds(streamed.replies)).toEqual(withoutIds(whole.replies));
  expect(whole.replies).toMatchObject([
    { reasoning: "Plan é.", text: "Looking 🙂", calls: [{ args: { command: "ls" } }, { args: { command: "pwd" } }] },
    { reasoning: "", text: "", calls: [{ name: "bash", args: { command: 'echo "a\nb"' } }] },
    { reasoning: "So.", text: "All done.\n", calls: [] },
    { text: "You are welcome." },
  ]);
  const sent = gateway.calls.slice(0, REPLIES.length);
  expect(whole.replies.map(({ usage }) => usage)).toEqual(sent.map(({ prompt, ids }) => [prompt.length, ids.length]));
});

describe.each(WAYS)("$dialect, stream $stream", ({ dialect, stream }) => {
  async function start(options) {
    const session = await startSession(options);
    const client = CLIENTS[dialect](session);
    client.say("Go.");
    return { ...session, client };
  }

  test("fault 26: a prompt one token too long is a 400 with the wording that agents know", async () => {
    const roomy = await start();
    await roomy.client.next(stream);
    const { length } = roomy.calls[0].prompt;

    const { client, calls, status } = await start({ contextLength: length - 1 });
    const error = await client.next(stream).catch((each) => each);
    expect(error.status).toBe(400);
    expect(error.message).toContain(
      `prompt is too long: ${length} tokens > ${length - 1} maximum. This model's maximum context length is ${length - 1} tokens.`,
    );
    expect(JSON.stringify([error.error, error.message])).toContain("context_length_exceeded");
    expect(calls).toEqual([]);
    expect((await status()).warnings).toMatchObject([{ code: "context_length_exceeded", count: 1 }]);
  });

  test("fault 27: a limit past the window is cut to the room left, and the reply says so", async () => {
    const { client, calls, script } = await start({ contextLength: 400 });
    script("x".repeat(500));
    const { cut, usage } = await client.next(stream, { maxTokens: 8000 });
    expect(calls[0].body.max_tokens).toBe(400 - calls[0].prompt.length);
    expect([cut, usage[0] + usage[1]]).toEqual([true, 400]);
  });

  test("a forced call's opening is context", async () => {
    const { client, script, finish } = await start();
    script(' {"command": "ls"}}\n</tool_call>');
    expect((await client.next(stream, { force: "bash" })).calls).toMatchObject([
      { name: "bash", args: { command: "ls" } },
    ]);
    expect(textOf((await finish()).rows[0].prompt_ids)).toMatch(/<tool_call>\n\{"name": "bash", "arguments":$/);
  });

  test("keep-alives before and inside a reply leave it as it was", async () => {
    const { client, script, finish } = await start({ keepAliveMs: 2 });
    script({ text: REPLIES[0], holdHeaders: sleep(100), holdAt: 18, hold: sleep(200) }, "Done.");
    const reply = await client.next(stream);
    expect(reply).toMatchObject({ reasoning: "Plan é.", text: "Looking 🙂", calls: [{}, {}] });
    client.answer(reply.calls.map((call) => [call, "ok"]));
    await client.next(stream);
    expect((await finish()).rows).toHaveLength(1);
  });

  test("an engine that fails after the status was sent gives the client an error, and no reply", async () => {
    const { client, script, finish } = await start({ keepAliveMs: 2 });
    script({ text: "Half a reply", holdAt: 4, hold: sleep(200), tamper: (events) => events.splice(6) });
    const outcome = await client.next(stream).then(
      ({ native }) => native[1],
      () => "failed",
    );
    expect(outcome).toBe("failed");
    expect(await finish()).toMatchObject({ rows: [], faults: [{ code: "engine_failed", recovered: false }] });
  });

  // The Responses API has no stop sequences.
  if (dialect === "responses") return;

  test("a stop sequence ends the text, and the row keeps what was sampled", async () => {
    const { client, script, finish, status } = await start();
    script("<think>\nEND here is only a thought.\n</think>\n\nOne E two END three", "Next.");
    expect(await client.next(stream, { stop: ["never", "END"] })).toMatchObject({ text: "One E two ", cut: false });
    client.say("More.");
    await client.next(stream);
    expect((await status()).warnings).toEqual([]);
    const { rows } = await finish({ cutShort: true });
    expect(rows).toHaveLength(1);
    const [{ start: from, end }] = rows[0].version_spans;
    expect(textOf(rows[0].response_ids.slice(from, end))).toMatch(/One E two END$/);
    expect(textOf(rows[0].response_ids.slice(end))).toMatch(/^<\|im_end\|>\n<\|im_start\|>user\nMore\./);
  });
});

test.each(["messages", "responses"])("fault 27: %s counts the tokens that the call will have", async (dialect) => {
  const session = await startSession({ contextLength: 1000 });
  const client = CLIENTS[dialect](session);
  session.script(REPLIES[2]);
  const counts = [];
  for (const text of ["Go.", "Again."]) {
    client.say(text);
    counts.push(await client.count());
    await client.next(false);
  }
  expect(counts).toEqual(session.calls.map(({ prompt }) => prompt.length));
  client.say("x".repeat(2000));
  expect(await client.count()).toBeGreaterThan(2000);
  expect(await session.status()).toMatchObject({ usage: { turns: 2 }, warnings: [] });
});

test("Gemini counts the tokens that the call will have", async () => {
  const session = await startSession();
  const request = { model: "policy", contents: "Count é." };
  const { totalTokens } = await google(session).models.countTokens(request);
  await google(session).models.generateContent(request);
  expect(totalTokens).toBe(session.calls[0].prompt.length);
});

test("each client finds the model and its window", async () => {
  const session = await startSession({ contextLength: 777 });
  expect((await openAi(session).models.list()).data).toMatchObject([{ id: "policy", max_model_len: 777 }]);
  expect((await anthropic(session).models.list()).data).toMatchObject([{ id: "policy", max_input_tokens: 777 }]);
  expect((await google(session).models.list()).page).toMatchObject([{ name: "models/policy", inputTokenLimit: 777 }]);
  expect(await openAi(session).models.retrieve("any")).toMatchObject({ id: "any" });
});

test.each([
  ["v1/chat/completions", { messages: [{ role: "user", content: "Go." }], stream: true }, /^data: .*"delta":\{\}/gm],
  ["v1/messages", { messages: [{ role: "user", content: "Go." }], stream: true }, /^event: ping$/gm],
  ["v1/responses", { input: "Go.", stream: true }, /^event: response\.in_progress$/gm],
  ["v1beta/models/m:streamGenerateContent?alt=sse", { contents: { parts: { text: "Go." } } }, /^data: .*"text":""/gm],
  ["v1/chat/completions", { messages: [{ role: "user", content: "Go." }] }, /\n/g],
])("fault 19: %s hears real events, and no comment, while the engine is silent", async (route, body, beat) => {
  const { root, script } = await startSession({ keepAliveMs: 5 });
  const silence = gate();
  script({ text: "Late.", holdHeaders: silence });
  const response = await fetch(`${root}/${route}`, { method: "POST", body: JSON.stringify(body) });
  let heard = "";
  const write = (text) => {
    heard += text;
  };
  const ended = response.body.pipeThrough(new TextDecoderStream()).pipeTo(new WritableStream({ write }));
  await eventually(() => expect(heard.match(beat).length).toBeGreaterThan(3));
  silence.open();
  await ended;
  expect(heard).not.toMatch(/^:/m);
});

const ask = { role: "user", content: "Go." };
test.each([
  ["v1/chat/completions", { messages: [ask], n: 2 }, "invalid_request n: must be 1"],
  ["v1/chat/completions", { messages: [ask, { role: "assistant", content: "{" }] }, "ignored_field a prefilled reply"],
  [
    "v1/chat/completions",
    { messages: [ask, { role: "assistant", refusal: "No." }, ask] },
    "ignored_field assistant.refusal",
  ],
  [
    "v1/messages",
    {
      messages: [
        {
          role: "user",
          content: [{ type: "document", citations: { enabled: true }, source: { type: "text", data: "x" } }],
        },
      ],
    },
    "ignored_field document.citations",
  ],
  [
    "v1/responses",
    { input: "Go.", tools: [{ type: "function", name: "f", input_schema: {} }] },
    "ignored_field tools[].input_schema",
  ],
  [
    "v1beta/models/m:generateContent",
    { contents: { parts: [{ text: "Go." }, { hologram: {} }] } },
    "ignored_field parts[].hologram",
  ],
])("%s with %j leaves a warning", async (route, body, warning) => {
  const { root, status } = await startSession();
  await (await fetch(`${root}/${route}`, { method: "POST", body: JSON.stringify(body) })).text();
  expect((await status()).warnings.map(({ code, detail }) => `${code} ${detail}`)).toEqual([
    expect.stringContaining(warning),
  ]);
});
