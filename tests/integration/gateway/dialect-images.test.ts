// Images as the vendors' own clients send them.
import { expect, test } from "vitest";
import { MAX_IMAGE_BYTES, MAX_IMAGES } from "../../../common/images.js";
import { imageMark } from "../../../gateway/turn/images.js";
import { anthropic, google, openAi } from "../../support/dialects.js";
import { startSession, user } from "../../support/gateway.js";
import { bash, textOf } from "../../support/model.js";
import { picture, textPart } from "../../support/seeing.js";
import { startSeeingScript } from "../../support/seeing-script.js";

const [first, second] = [picture(10, 3), picture(20, 5)];
const TOOL = { name: "bash", parameters: { type: "object" } };
// The declared type is wrong throughout.
const urlOf = (bytes) => `data:image/jpeg;base64,${bytes.toString("base64")}`;

/** Each asks about one image, and gives `answer`, which sends another as the result of the reply's call. */
const DIALECTS = {
  async chat(session, bytes, link) {
    const part = (url) => ({ type: "image_url", image_url: { url } });
    const messages = [user([textPart("Look"), part(link ?? urlOf(bytes)), textPart("here")])];
    const tools = [{ type: "function", function: TOOL }];
    const ask = () => openAi(session).chat.completions.create({ model: "policy", messages, tools });
    const { choices, usage } = await ask();
    const [{ message }] = choices;
    return {
      tokens: usage.prompt_tokens,
      answer(other) {
        const content = [textPart("Seen"), part(urlOf(other))];
        messages.push(message, { role: "tool", tool_call_id: message.tool_calls[0].id, content });
        return ask();
      },
    };
  },
  async responses(session, bytes, link) {
    const [text, part] = [
      (text) => ({ type: "input_text", text }),
      (image_url) => ({ type: "input_image", image_url }),
    ];
    const api = openAi(session).responses;
    const base = { model: "policy", tools: [{ type: "function", ...TOOL }] };
    const request = { ...base, input: [user([text("Look"), part(link ?? urlOf(bytes)), text("here")])] };
    const { input_tokens: tokens } = await api.inputTokens.count(request);
    const { id, output } = await api.create(request);
    return {
      tokens,
      answer(other) {
        const result = { type: "function_call_output", call_id: output[0].call_id };
        const input = [{ ...result, output: [text("Seen"), part(urlOf(other))] }];
        return api.create({ ...base, previous_response_id: id, input });
      },
    };
  },
  async messages(session, bytes, url) {
    const source = (data) => ({ type: "base64", media_type: "image/jpeg", data: data.toString("base64") });
    const image = { type: "image", source: url ? { type: "url", url } : source(bytes) };
    const messages = [user([textPart("Look"), image, textPart("here")])];
    const request = { model: "policy", messages, tools: [{ name: "bash", input_schema: TOOL.parameters }] };
    const api = anthropic(session).messages;
    const { input_tokens: tokens } = await api.countTokens(request);
    const { content } = await api.create({ ...request, max_tokens: 500 });
    return {
      tokens,
      answer(other) {
        const shown = [textPart("Seen"), { type: "image", source: source(other) }];
        const result = { type: "tool_result", tool_use_id: content[0].id, content: shown };
        messages.push({ role: "assistant", content }, user([result]));
        return api.create({ ...request, max_tokens: 500 });
      },
    };
  },
  async gemini(session, bytes, fileUri) {
    // Google's Python client writes this alphabet.
    const part = (data) => ({ inlineData: { mimeType: "image/jpeg", data: data.toString("base64url") } });
    const image = fileUri ? { fileData: { mimeType: "image/png", fileUri } } : part(bytes);
    const config = { tools: [{ functionDeclarations: [{ name: "bash", parametersJsonSchema: TOOL.parameters }] }] };
    const chat = google(session).chats.create({ model: "policy", config });
    const reply = await chat.sendMessage({ message: [{ text: "Look" }, image, { text: "here" }] });
    return {
      tokens: reply.usageMetadata.promptTokenCount,
      answer(other) {
        const result = { id: reply.functionCalls[0].id, name: "bash", response: { output: "Seen" } };
        return chat.sendMessage({ message: { functionResponse: { ...result, parts: [part(other)] } } });
      },
    };
  },
};
const NAMES = Object.keys(DIALECTS);

test.each(NAMES)("%s: an image in the prompt and one in a result are in one row, and are counted", async (name) => {
  const session = await startSeeingScript(() => bash("look"));
  const { tokens, answer } = await DIALECTS[name](session, first.bytes);
  await answer(second.bytes);
  const result = await session.finalize();
  const { trajectories: rows, images } = result;
  expect(rows).toMatchObject([{ num_turns: 2, images: [{ digest: first.digest }, { digest: second.digest }] }]);
  expect(session.shownTexts(result)[0]).toMatch(/user\nLook<3>here<\|im_end\|>.*<result>Seen<5><\/result>/s);
  expect(tokens).toBe(rows[0].prompt_ids.length);
  expect(images[second.digest]).toMatchObject({ media_type: "image/png", width: 5, height: 5 });
});

test.each(NAMES)("%s: an image's URL becomes a placeholder, with a warning", async (name) => {
  const session = await startSeeingScript();
  await DIALECTS[name](session, null, `${session.url}/picture.png`);
  expect((await session.status()).warnings).toMatchObject([{ code: "image_not_inline" }]);
  expect(session.shownTexts(await session.finalize())).toEqual([
    expect.stringContaining("Look\n[image omitted]\nhere"),
  ]);
});

test.each(NAMES)(
  "%s: a file that is no image is refused in the vendors' words, but not for a blind model",
  async (name) => {
    const file = Buffer.from("<svg/>");
    await expect(DIALECTS[name](await startSeeingScript(), file)).rejects.toMatchObject({
      status: 400,
      message: expect.stringMatching(/Could not process image.*does not represent a valid image/),
    });
    const blind = await startSession();
    await DIALECTS[name](blind, file);
    expect(textOf(blind.calls[0].prompt)).toContain("Look\n[image omitted]\nhere");
  },
);

test("too many bytes, pixels or images are refused, and the session goes on", async () => {
  const session = await startSeeingScript();
  const { chat } = DIALECTS;
  const heavy = Buffer.concat([first.bytes], MAX_IMAGE_BYTES + 1);
  await expect(chat(session, heavy)).rejects.toThrow("400 image exceeds 20 MB maximum");
  const wide = Buffer.from(first.bytes);
  wide.writeUInt32BE(30_000_000, 16);
  await expect(chat(session, wide)).rejects.toThrow("400 image dimensions exceed max allowed size: 30000000 by 3");
  await chat(session, heavy.subarray(0, -1));

  const { responses } = openAi(session);
  const input = (count) => [user(Array(count).fill({ type: "input_image", image_url: second.url }))];
  const { id } = await responses.create({ model: "policy", input: input(MAX_IMAGES) });
  const oneMore = responses.create({ model: "policy", previous_response_id: id, input: input(1) });
  await expect(oneMore).rejects.toThrow("400 Too much media");

  const large = [user([{ type: "input_image", image_url: urlOf(heavy.subarray(0, 13 * 2 ** 20)) }])];
  const earlier = await responses.create({ model: "policy", input: large });
  const twice = responses.create({ model: "policy", previous_response_id: earlier.id, input: large });
  await expect(twice).rejects.toThrow("413 the prompt's images are over");
});

test("text that spells the mark of an image stays text, and a reply that does is still known", async () => {
  const mark = imageMark(first.digest);
  const session = await startSeeingScript(() => mark);
  const history = [{ role: "system", content: [textPart(mark), second.part] }, user([first.part, textPart(mark)])];
  await session.chat([...history, await session.chat(history), user(mark)]);
  const result = await session.finalize();
  expect(result.trajectories).toMatchObject([{ num_turns: 2, images: [{ digest: first.digest }] }]);
  expect(session.shownTexts(result)[0].match(/image:[0-9a-f]{64}|\[image omitted\]/g)).toHaveLength(6);
});
