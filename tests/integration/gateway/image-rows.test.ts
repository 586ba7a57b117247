// What the gateway makes of images, whatever the dialect and the wire format.
import { hash } from "node:crypto";
import { expect, onTestFinished, test, vi } from "vitest";
import { sessionResultSchema } from "../../../common/api.js";
import { EngineUnavailable, NoEngineFault } from "../../../gateway/engines/engine.js";
import { unexpandedIds } from "../../../gateway/engines/prompt-images.js";
import { auditSession } from "../../../gateway/store/audit.js";
import { promptDigest } from "../../../gateway/turn/digests.js";
import { imageMark } from "../../../gateway/turn/images.js";
import { Pruning } from "../../../src/records/prune.js";
import { gate } from "../../support/engine.js";
import { ok, post, results, startTestGateway, user, weightsOf } from "../../support/gateway.js";
import { bash, END, TEMPLATE, textOf, tokenizerJson, unmerged, VOCAB_SIZE, writeModel } from "../../support/model.js";
import { postRecording, replayOf } from "../../support/replay.js";

const [IMAGE, VIDEO] = [VOCAB_SIZE, VOCAB_SIZE + 1];
const [ROW_BREAK] = unmerged("\n");

/** The header of a GIF, which is all that the gateway reads. */
const gif = (width, shade = 0) => Buffer.from([...Buffer.from("GIF89a"), width, 0, 1, 0, shade, 0, 0]);
const digestOf = (file) => hash("sha256", file);
const part = (file) => ({ type: "image_url", image_url: { url: `data:image/gif;base64,${file.toString("base64")}` } });
const look = (...files) => user([...files.map(part), { type: "text", text: "look" }]);
const runOf = (width) => [...Array(width).fill(IMAGE), ROW_BREAK, IMAGE];

/** It expands an image by its width. `echo` can change what it then uses, or throw. */
function seeingEngine() {
  const engine = { modelName: "served", contextLength: 400, takesImages: true, replies: [], requests: [] };
  engine.generate = async (request, sink) => {
    const images = request.images?.spans.map(({ image }) => image) ?? [];
    const left = [...images];
    const expanded = unexpandedIds(request).flatMap((id) => (id === IMAGE ? runOf(left.shift().width) : id));
    const used = engine.echo?.(expanded, images, request) ?? expanded;
    const isProbe = request.sampling.max_tokens === 1;
    engine.requests.push({ isProbe, used, images: images.map(({ bytes }) => digestOf(bytes)) });
    if (images.length > 0) sink.noteExpandedPrompt(used);
    else sink.notePrompt(promptDigest(JSON.stringify(used)));
    const reply = engine.replies.shift() ?? "ok";
    const ids = [...(Array.isArray(reply) ? reply : unmerged(reply)), END];
    sink.push({ ids, logprobs: ids.map(() => -1) });
    return "stop";
  };
  return Object.assign(engine, { logprobsMode: () => "raw_logprobs", close: async () => {} });
}

async function setUp({ engine = seeingEngine(), template = TEMPLATE, ...options } = {}) {
  const tokenizer = tokenizerJson();
  tokenizer.added_tokens.push({ ...tokenizer.added_tokens[0], content: "<image>", id: IMAGE });
  tokenizer.added_tokens.push({ ...tokenizer.added_tokens[0], content: "<video>", id: VIDEO });
  const files = { "config.json": JSON.stringify({ image_token_id: IMAGE, video_token_id: VIDEO, vision_config: {} }) };
  const gateway = await startTestGateway({
    client: engine,
    modelFolder: writeModel({ tokenizer, files, template }),
    ...options,
  });
  const session = await gateway.session();
  const problemsOf = (result) => auditSession(gateway.store, gateway.store.session(result.session_id), result).problems;
  async function finish(which = session) {
    const result = sessionResultSchema.parse(await which.finalize());
    expect(problemsOf(result)).toEqual([]);
    return result;
  }
  const errorOf = async (...messages) => (await (await session.request(messages)).json()).error;
  return { ...gateway, ...session, engine, finish, problemsOf, errorOf };
}

const [A, B, C] = [gif(3), gif(3, 1), gif(5)];

test("images in a prompt and in a result give one row, with the engine's ids and each image's place", async () => {
  const { engine, chat, finish } = await setUp();
  engine.replies.push(bash("shot"));
  const messages = [look(A, B)];
  const call = await chat(messages);
  await chat([...messages, call, ...results(call, [part(C), part(A)])]);
  const { trajectories, images } = await finish();

  expect(trajectories).toHaveLength(1);
  const ids = [...trajectories[0].prompt_ids, ...trajectories[0].response_ids];
  const last = engine.requests.at(-1);
  expect(ids).toEqual([...last.used, ...unmerged("ok"), END]);
  expect(trajectories[0].images.map(({ digest, start, end }) => [digest, ids.slice(start, end)])).toEqual(
    [A, B, C, A].map((file) => [digestOf(file), runOf(file[6])]),
  );
  expect(last.images).toEqual([A, B, C, A].map(digestOf));
  expect(Object.values(images).map(({ data }) => Buffer.from(data))).toEqual([A, B, C]);
  expect(engine.requests.filter(({ isProbe }) => isProbe)).toHaveLength(3);
});

test("another image of the same size is another branch, and the audit tells the two apart", async () => {
  const { chat, finish, problemsOf } = await setUp();
  const reply = await chat([look(A)]);
  await chat([look(B), reply, user("again")]);
  const result = await finish();
  const [first, second] = result.trajectories;
  expect([first.images[0].digest, second.images[0].digest].sort()).toEqual([A, B].map(digestOf).sort());

  const swapped = [
    { ...first, images: second.images },
    { ...second, images: first.images },
  ];
  expect(problemsOf({ ...result, trajectories: swapped }).join()).toContain("not those that the engine was sent");
  expect(problemsOf({ ...result, trajectories: [{ ...first, images: [] }] }).join()).toContain("belongs to no image");
  const images = { ...result.images, [digestOf(A)]: result.images[digestOf(B)] };
  expect(problemsOf({ ...result, images }).join()).toContain("has changed");
});

test("an image is stored once, and pruned with the last session that shows it", async () => {
  const { chat, finish, session, store, folder, close } = await setUp();
  await chat([look(A), await chat([look(A)]), look(A, C)]);
  await finish();
  await (await session()).chat([look(A)]);
  const stored = (file) => file.sql("SELECT bytes FROM images ORDER BY width").pluck().all();
  expect(stored(store)).toEqual([A, C]);
  await close();

  const pruning = new Pruning([folder], "alone");
  await pruning.remove(pruning.plan({ changedBefore: Infinity, runIds: [], also: [] }), new AbortController().signal);
  expect(stored([...pruning.sessions.values()][0])).toEqual([A]);
  pruning.close();
});

test("a row goes on after a restart", async () => {
  const first = await setUp();
  const reply = await first.chat([look(A)]);
  await first.close();
  const second = await setUp({ folder: first.folder, port: Number(new URL(first.url).port) });
  await expect.poll(() => fetch(`${first.url}/health`).then(({ ok }) => ok, String)).toBe(true);
  await first.chat([look(A), reply, look(C)]);
  const { trajectories } = await second.finish(first);
  expect(trajectories.map(({ images }) => images.map(({ digest }) => digest))).toEqual([[A, C].map(digestOf)]);
});

test.each([
  ["tokenizes the text anew", (ids) => ids.toSpliced(1, 1, 1, 2), "anew"],
  ["does so only in a long prompt", (ids) => (ids.length > 30 ? ids.toSpliced(-3, 1, 1, 2) : ids), "differs from ours"],
  ["does so only for a small image", (ids, [{ width }]) => (width < 9 ? ids.toSpliced(1, 1, 1, 2) : ids), "anew"],
  ["ignores images", (_ids, _images, request) => unexpandedIds(request), "did not expand"],
  ["fails on every image", () => expect.fail("no vision part"), "no vision part; if it is to take no images"],
])("an engine that %s fails the call", async (_, echo, message) => {
  const { engine, errorOf, finalize } = await setUp();
  engine.echo = echo;
  expect(await errorOf(look(A))).toMatchObject({ code: "engine_failed", message: expect.stringContaining(message) });
  expect((await finalize()).trajectories).toEqual([]);
});

test("an image that breaks the engine is the agent's fault, and a passing outage is nobody's", async () => {
  const { engine, errorOf, chat, finish } = await setUp();
  let outages = 1;
  engine.echo = (_, [{ digest }]) => {
    if (digest === digestOf(C) || outages-- > 0) throw new EngineUnavailable("it answered 500");
  };
  await chat([look(A)]);
  expect(await errorOf(look(C))).toMatchObject({ code: "invalid_request" });
  expect((await finish()).faults).toEqual([]);
});

test("a tiny image can be a single id, where a plain one is several", async () => {
  const { engine, chat, finish } = await setUp();
  engine.echo = (ids, [{ width }], request) => (width === 1 ? unexpandedIds(request) : ids);
  await chat([look(gif(1))]);
  const [{ images }] = (await finish()).trajectories;
  expect(images.map(({ start, end }) => end - start)).toEqual([1]);
});

test.each(["At most 1 image(s) may be provided in one prompt.", "Image count 2 exceeds limit 1 per request."])(
  "an image too many for the engine is refused, and the episode can be scored: %s",
  async (said) => {
    const { engine, errorOf, finish } = await setUp();
    engine.echo = (_, images) => {
      if (images.length > 1) throw new NoEngineFault(`HTTP 400: ${said}`);
    };
    const message = expect.stringContaining("Too much media");
    expect(await errorOf(look(A, B))).toMatchObject({ code: "invalid_request", message });
    expect((await finish()).faults).toEqual([]);
  },
);

test("an engine that is set to take no image fails the call, even for a known one", async () => {
  const { engine, chat, errorOf } = await setUp();
  await chat([look(A)]);
  engine.echo = () => {
    throw new NoEngineFault("HTTP 400: At most 0 image(s) may be provided in one prompt.");
  };
  expect(await errorOf(look(A, A))).toMatchObject({ code: "engine_failed" });
});

test("small files that decode to too many pixels together are refused", async () => {
  const { engine, errorOf } = await setUp({ engine: Object.assign(seeingEngine(), { contextLength: 4000 }) });
  const huge = Buffer.from([...Buffer.from("GIF89a"), 0, 32, 0, 32, 0, 0, 0]);
  const expand = (id) => (id === IMAGE ? [id, id] : id);
  engine.echo = (_ids, _images, request) => unexpandedIds(request).flatMap(expand);
  expect(await errorOf(look(...Array(32).fill(huge)))).toBeUndefined();
  expect(await errorOf(look(...Array(33).fill(huge)))).toMatchObject({ code: "request_too_large" });
});

test("a count is exact if the engine answers, and neither fails with it nor waits out a pause", async () => {
  const { engine, base_url, url, status } = await setUp();
  async function count(file) {
    const content = [{ type: "image", source: { type: "base64", data: file.toString("base64") } }];
    return (await ok(post(`${base_url}/messages/count_tokens`, { messages: [user(content)] }))).input_tokens;
  }
  const exact = await count(C);
  expect(await count(A)).toBe(exact - 2);
  engine.echo = () => {
    throw new EngineUnavailable("it is down");
  };
  const estimate = await count(gif(9));
  await weightsOf(url).pause();
  expect([await count(gif(10)), await count(C)]).toEqual([estimate, exact]);
  expect((await status()).faults).toEqual([]);
});

test("an agent that gives up while the engine works through its images is not excused", async () => {
  const { engine, request, chat, status } = await setUp();
  vi.useFakeTimers({ toFake: ["Date"] });
  onTestFinished(() => vi.useRealTimers());
  const [{ generate }, atLast, released] = [engine, gate(), gate()];
  engine.generate = async (asked, sink) => {
    if (asked.images.spans[0].image.digest === digestOf(C)) await Promise.all([atLast.open(), released]);
    else vi.setSystemTime(Date.now() + 30_000);
    return generate(asked, sink);
  };
  const leaving = new AbortController();
  const first = request([look(A, B, C)], { signal: leaving.signal }).catch(String);
  await atLast.then(() => leaving.abort()).then(() => first);
  await status();
  released.open();
  await chat([look(A, B, C)]);
  expect((await status()).faults).toEqual([]);
});

test("a mark in an output format's description stays text", async () => {
  const { engine, chat, finish } = await setUp();
  await chat([look(A)]);
  engine.replies.push("{}");
  const json_schema = { name: "answer", description: imageMark(digestOf(A)), schema: { type: "object" } };
  await chat([user("go")], { tools: [], response_format: { type: "json_schema", json_schema } });
  expect(engine.requests.at(-1).images).toEqual([]);
  await finish();
});

test("each image stays with its result when an echo respells and reorders the calls", async () => {
  const refusal =
    "{% for m in messages if m.tool_calls and m.tool_calls | length > 1 %}{{ raise_exception('one') }}{% endfor %}";
  const { engine, chat, finish } = await setUp({
    engine: Object.assign(seeingEngine(), { contextLength: 4000 }),
    template: refusal + TEMPLATE,
    settings: { reasoningHistory: "template" },
  });
  engine.replies.push(bash("first") + bash("second"));
  const call = await chat([user("go")]);
  const echo = { ...call, tool_calls: call.tool_calls.map((each) => ({ ...each, id: `x${each.id}` })).reverse() };
  await chat([user("go"), echo, ...results(echo, [part(C)], [part(A)])]);
  const { used, images } = engine.requests.at(-1);
  expect(textOf(used.filter((id) => id !== IMAGE))).toMatch(/first.*second/s);
  expect(images).toEqual([A, C].map(digestOf));
  await finish();
});

test("an image counts against the context by its expanded length", async () => {
  const { errorOf } = await setUp();
  expect(await errorOf(look(gif(200), gif(201)))).toMatchObject({ code: "context_length_exceeded" });
});

test.each([IMAGE, VIDEO])("a sampled media token (%i) ends the reply, and stays out of the row", async (id) => {
  const { engine, chat, finish, status } = await setUp();
  engine.replies.push([...unmerged("see"), id, ...unmerged("!")]);
  await chat([look(A), await chat([look(A)]), user("<image>")]);
  expect((await status()).warnings).toMatchObject([{ code: "image_token_sampled" }]);
  const { trajectories, excluded } = await finish();
  expect([trajectories.length, excluded]).toEqual([1, [{ reason: "overrun", tokens: 3 }]]);
});

test("a row goes on after a reply that a media token left empty", async () => {
  const { engine, chat, finish } = await setUp();
  await chat([look(A)]);
  engine.replies.push([IMAGE]);
  await chat([look(A, A), await chat([look(A, A)]), look(A)]);
  const { trajectories } = await finish();
  expect(trajectories.map(({ num_turns, images }) => [num_turns, images.length]).sort()).toEqual([
    [1, 1],
    [2, 3],
  ]);
});

test.each([
  ["--images placeholder", { flags: { images: "placeholder" } }],
  ["an engine that takes none", { engine: Object.assign(seeingEngine(), { takesImages: false }) }],
])("with %s, an image is a placeholder", async (_, options) => {
  const { chat, finish, status } = await setUp(options);
  await chat([look(A)]);
  expect((await status()).warnings).toMatchObject([{ code: "media_replaced" }]);
  const { trajectories, images } = await finish();
  expect([trajectories[0].prompt_ids.includes(IMAGE), trajectories[0].images, images]).toEqual([
    false,
    undefined,
    undefined,
  ]);
});

test("a replay on another gateway brings its images, and another image is a divergence", async () => {
  const [source, other] = [await setUp(), await setUp()];
  source.engine.replies.push(bash("shot"));
  async function play(session, shot) {
    const call = await session.chat([look(A)]);
    const messages = [look(A), call, ...results(call, [part(shot)])];
    return [...messages, await session.chat(messages), user("More.")];
  }
  await play(source, C);
  const session = await replayOf(other, source);
  await session.chat(await play(session, C));
  const { trajectories, images } = await other.finish(session);
  const shown = [A, C].map(digestOf);
  expect([trajectories.length, Object.keys(images)]).toEqual([1, shown]);
  expect(other.engine.requests.filter(({ isProbe }) => !isProbe)).toMatchObject([{ images: shown }]);
  await expect(play(await replayOf(other, source), B)).rejects.toThrow("diverged");
});

test("a recording that is refused at its last check leaves nothing, and takes no image of another session's", async () => {
  const [source, other] = [await setUp(), await setUp()];
  await source.chat([look(A, C)]);
  await (await other.session()).chat([look(A)]);
  const addFile = other.store.images.addFile.bind(other.store.images);
  vi.spyOn(other.store.images, "addFile").mockImplementation((image) => {
    addFile(image);
    other.store.setWeights({ paused: false, version: 1, resumes: 1 });
  });
  const refused = await postRecording(source, other, { max_staleness: 0 });
  expect([refused.status, other.store.images.addFile.mock.calls.length]).toEqual([409, 2]);
  expect((await other.status()).images).toBe(0);
  expect(other.store.sql("SELECT digest FROM images").pluck().all()).toEqual([digestOf(A)]);
  expect(other.store.replays.size(other.session_id)).toBe(0);
});
