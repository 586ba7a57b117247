// Images in each server's wire format, from an agent's call to the row.
import { hash } from "node:crypto";
import { describe, expect, test } from "vitest";
import { gate } from "../../support/engine.js";
import { user } from "../../support/gateway.js";
import { startOnDouble } from "../../support/gateway-on-double.js";
import { EXPERTS, expansionOf, greyPng, IMAGE_TOKEN, retokenized, showing } from "../../support/toy-model.js";

const [DARK, LIGHT] = [greyPng(10), greyPng(240)];
const start = (name, settings, model) => startOnDouble(name, settings, { sees: true, ...model });
/** Those that did more than ask what an image becomes. */
const replies = ({ calls }) => calls.filter(({ sampling }) => sampling.max_tokens > 1);

function expectImages({ prompt_ids, response_ids, images }, files) {
  const ids = [...prompt_ids, ...response_ids];
  expect(images.map(({ digest, start, end }) => [digest, ids.slice(start, end)])).toEqual(
    files.map((bytes) => [hash("sha256", bytes), expansionOf(bytes)]),
  );
}

describe.each(["vllm-generate", "sglang, cumulative", "sglang, incremental"])("%s", (name) => {
  test("is sent one id and the bytes of each image, and the row has what it made of them", async () => {
    expect(expansionOf(DARK)).not.toEqual(expansionOf(LIGHT));
    const { server, chat, onlyRow } = await start(name);
    const messages = [];
    for (const message of [showing(DARK), user("go on"), showing(LIGHT, DARK)]) {
      messages.push(message);
      messages.push(await chat(messages));
    }
    expectImages(await onlyRow(), [DARK, LIGHT, DARK]);
    expect(replies(server).map(({ images }) => images)).toEqual([[DARK], [DARK], [DARK, LIGHT, DARK]]);
    expect(server.calls).toHaveLength(3 + 2);
  });

  test.each([
    ["with routes", EXPERTS],
    ["without routes", null],
  ])("goes on after a pause, %s", async (_, experts) => {
    const { server, chat, onlyRow, pause, resume } = await start(name, { experts }, { experts });
    const [reached, paused] = [gate(), gate()];
    server.before = async (call, at) => {
      if (call !== replies(server)[0] || at !== 3) return;
      reached.open();
      await (experts ? call.abortion : paused);
    };
    const reply = chat([showing(DARK)]);
    await reached.then(pause).then(paused.open);
    await resume(1);
    expect((await reply).content).toBe("hello");
    const row = await onlyRow();
    expectImages(row, [DARK]);
    expect(replies(server).map(({ images }) => images)).toEqual([[DARK], [DARK]]);
    if (experts) expect(row.routed_experts.shape[0]).toBe(row.prompt_ids.length + row.response_ids.length - 1);
  });

  test("is caught when it tokenizes a carried reply anew", async () => {
    const { chat, failure } = await start(name, { reread: retokenized });
    const messages = [showing(DARK)];
    messages.push(await chat(messages), user("go on"));
    expect(await failure(messages)).toContain("tokenized it anew");
  });

  test("is caught when it leaves an image's id as it was", async () => {
    const reread = (ids) => ids.filter((id, at) => id < IMAGE_TOKEN || at === ids.indexOf(IMAGE_TOKEN));
    expect(await (await start(name, { reread })).failure([showing(DARK)])).toContain("did not expand an image");
  });

  test("is caught when it does not say what it made of them", async () => {
    const tamper = (events) => events.map((event) => delete event.prompt_token_ids);
    expect(await (await start(name, { tamper })).failure([showing(DARK)])).toMatch(/upgrade .* --images placeholder/);
  });

  test("blames the call for an image that it refuses", async () => {
    const { failure } = await start(name, { refusesImage: (bytes) => bytes.equals(DARK) });
    expect(await failure([showing(DARK)], 400)).toContain("Could not process image");
  });
});

test("a release of vLLM that drops images fails the call", async () => {
  const { failure } = await start("vllm-generate, before it streamed");
  expect(await failure([showing(DARK)])).toContain("upgrade vLLM");
});

test("vLLM's completions, which take none, are sent a line of text", async () => {
  const { server, chat, onlyRow } = await start("vllm");
  await chat([showing(DARK)]);
  expect((await onlyRow()).images).toBeUndefined();
  expect(server.calls[0].prompt).not.toContain(IMAGE_TOKEN);
});
