// Processors that do more than put an image's ids in place of its token.
import { expect, test } from "vitest";
import { startSession, user } from "../../support/gateway.js";
import { startOnDouble } from "../../support/gateway-on-double.js";
import { idOf, tokenizerJson, VOCAB_SIZE, writeModel } from "../../support/model.js";
import { connectTo } from "../../support/sampling.js";
import { picture, textPart } from "../../support/seeing.js";
import { startServer } from "../../support/servers.js";
import { expansionOf, IMAGE_EDGE, IMAGE_TOKEN } from "../../support/toy-model.js";

const [DARK, LIGHT] = [picture(10), picture(240)];
/** By the length of a run of newlines. */
const NEWLINES = [null, idOf("Ċ"), VOCAB_SIZE + 2, VOCAB_SIZE + 3, VOCAB_SIZE + 4];

function writeGemma() {
  const tokenizer = tokenizerJson();
  const [like] = tokenizer.added_tokens;
  tokenizer.added_tokens.push(
    { ...like, id: IMAGE_TOKEN, content: "<|image|>" },
    { ...like, id: IMAGE_EDGE, content: "<|edge|>" },
    ...[2, 3, 4].map((length) => ({ ...like, id: NEWLINES[length], content: "\n".repeat(length), special: false })),
  );
  const config = { model_type: "gemma3n", image_token_id: IMAGE_TOKEN };
  return writeModel({ tokenizer, files: { "config.json": JSON.stringify(config) } });
}

/** Puts a blank line on each side of an image, and joins it to the newlines beside it. */
function padded(ids) {
  let edges = 0;
  const pad = (id) => (id !== IMAGE_EDGE ? id : edges++ % 2 ? [id, NEWLINES[2]] : [NEWLINES[2], id]);
  const joined = [];
  for (const id of ids.flatMap(pad)) {
    const [before, length] = [joined.at(-1), id].map((each) => NEWLINES.indexOf(each));
    if (before > 0 && length > 0) joined[joined.length - 1] = NEWLINES[before + length];
    else joined.push(id);
  }
  return joined;
}

test("Gemma 3's blank lines around an image are in the row, joined to their neighbours, and outside its span", async () => {
  const server = await startServer("vllm-generate", { reread: padded });
  const { chat, finalize } = await startSession({ client: await connectTo(server), modelFolder: writeGemma() });
  const history = [user([DARK.part, LIGHT.part, textPart("Which?")])];
  history.push(await chat(history), user([textPart("And"), DARK.part]));
  await chat(history);

  const [row, ...others] = (await finalize()).trajectories;
  const ids = [...row.prompt_ids, ...row.response_ids];
  const { prompt } = server.calls.at(-1);
  expect([ids.slice(0, prompt.length), others]).toEqual([prompt, []]);
  expect(row.images.map(({ start, end }) => ids.slice(start - 1, end + 1))).toEqual([
    [NEWLINES[3], ...expansionOf(DARK.bytes), NEWLINES[4]],
    [NEWLINES[4], ...expansionOf(LIGHT.bytes), NEWLINES[2]],
    [NEWLINES[2], ...expansionOf(DARK.bytes), NEWLINES[2]],
  ]);
});

test.for([
  ["ends where ours does", 0, 200],
  ["ends before ours, as vLLM's does for Inkling", -1, 502],
])("an engine's own place for an image that %s", async ([, shift, status]) => {
  function tamper(events) {
    const event = events.find((each) => each.prompt_token_ids);
    const offset = event.prompt_token_ids.indexOf(IMAGE_EDGE) + shift;
    event.mm_placeholders = { image: [{ offset, length: expansionOf(DARK.bytes).length }] };
  }
  const { request } = await startOnDouble("vllm-generate", { tamper }, { sees: true });
  const response = await request([user([DARK.part])]);
  expect(response.status).toBe(status);
  expect((await response.text()).includes("expanded another id")).toBe(status === 502);
});
