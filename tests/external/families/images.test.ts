// Images on every template in `trl` that shows one, against `transformers`.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, expect, test } from "vitest";
import { loadModel } from "../../../gateway/model/model.js";
import { firstOf } from "../../../gateway/model/seam.js";
import { imageMark } from "../../../gateway/turn/images.js";
import { contextOf, lowered, showsAll, tagsOf } from "./conversations.js";
import { folderFor } from "./folder.js";
import { python, TEMPLATES, tally, timeless } from "./support.js";

/** The token that each maker's processor expands. The first match counts. */
const TOKENS = [
  [/^(qwen(2_5_vl|3_vl|3_[5-9])|minicpmv)/, "<|image_pad|>"],
  [/^gemma3/, "<start_of_image>"],
  [/^(gemma4|diffusion_gemma|glm5_3_flash|lfm3)/, "<|image|>"],
  [/^(idefics|smolvlm|llava|lfm2_2_5|lfm2_v3)/, "<image>"],
  [/^mistral_(large|medium)/, "[IMG]"],
  [/^muse/, "<|patch|>"],
  [/^inkling/, "<|unused_200054|>"],
  [/^deepseekv4_1/, "<｜deepseek_image｜>"],
];
const tokenOf = ({ name }) => TOKENS.find(([names]) => names.test(name))?.[1];
const CANDIDATES = TEMPLATES.filter(({ set, path }) => set === "trl" && /image/i.test(readFileSync(path, "utf8")));

const IMAGE = null;
const say = (role, ...content) => ({ role, content });
const call = (at) => ({
  id: `call0000${at}`,
  type: "function",
  function: { name: "ls", arguments: { at: `ARG${at}` } },
});
const calling = (...places) => ({ ...say("assistant"), tool_calls: places.map(call) });
const result = (at, ...content) => ({ ...say("tool", ...content), name: "ls", tool_call_id: call(at).id });
const TOOLS = JSON.stringify([
  { type: "function", function: { name: "ls", description: "Lists.", parameters: { type: "object", properties: {} } } },
]);
const chat = (messages, args = {}) => ({ messages, tools: "null", args });
const withCalls = (...messages) => ({ messages, tools: TOOLS, args: {} });
const later = [say("user", IMAGE, "USR1"), say("assistant", "ANS1"), say("user", "USR2", IMAGE)];

const CONVERSATIONS = {
  "before the text": chat([say("user", IMAGE, "USR1")]),
  alone: chat([say("user", IMAGE)]),
  "between texts": chat([say("system", "SYS1"), say("user", "USR1", IMAGE, "USR2", IMAGE, IMAGE)]),
  "in a later turn": chat(later),
  numbered: chat(later, { add_vision_id: true }),
  "in a result": withCalls(say("user", IMAGE, "USR1"), calling(1), result(1, "RES1", IMAGE, "RES2")),
  "in two results": withCalls(say("user", "USR1"), calling(1, 2), result(1, IMAGE), result(2, "RES2", IMAGE)),
  "in a result, and after it": withCalls(
    say("user", "USR1"),
    calling(1),
    result(1, "RES1", IMAGE),
    say("user", IMAGE, "USR2"),
  ),
};

const toPart = (part) => (part === IMAGE ? { type: "image" } : { type: "text", text: part });
/** Processors give every message in parts. Some templates take only text in some roles. */
const SHAPES = [
  (each) => ({ ...each, content: each.content.includes(IMAGE) ? each.content.map(toPart) : each.content.join("") }),
  (each) => ({ ...each, content: each.content.map(toPart) }),
];
const marked = (each) =>
  lowered({ ...each, content: each.content.map((part) => part ?? imageMark("a".repeat(64))).join("") });

const contexts = Object.values(CONVERSATIONS).flatMap((each) => SHAPES.map((shape) => contextOf(each, shape)));
const texts = await python("texts", { templates: CANDIDATES.map(({ path }) => path), contexts });
const { count, report } = tally();
afterAll(report);

/** Its configuration names a token, so only the template can say no. */
async function load(template, token) {
  const folder = folderFor(template.path, [token]);
  const { added_tokens: added } = JSON.parse(readFileSync(join(folder, "tokenizer.json"), "utf8"));
  const { id } = added.find(({ content }) => content === token);
  writeFileSync(join(folder, "config.json"), JSON.stringify({ image_token_id: id }));
  return { id, model: await loadModel(folder, { reasoningHistory: "keep", specialTokens: "parse" }) };
}

test.for(CANDIDATES.filter((each) => !tokenOf(each)))("$name shows no image", async (template) => {
  expect(texts[CANDIDATES.indexOf(template)][0]).toContain("unable to process this image");
  expect((await load(template, "<|image|>")).model.imageToken).toBeNull();
});

test.for(CANDIDATES.filter(tokenOf))("$name", async (template) => {
  const token = tokenOf(template);
  const { id, model } = await load(template, token);
  expect(model.imageToken).toBe(id);
  count(template, "templates");
  const stopTokens = model.stopIds.map((each) => model.tokenizer.decode([each]));

  for (const [name, conversation] of Object.entries(CONVERSATIONS)) {
    const images = conversation.messages.flatMap(({ content }) => content).filter((part) => part === IMAGE).length;
    const isWhole = (text) => showsAll(text, conversation.messages) && text.split(token).length === images + 1;
    const theirs = SHAPES.map((shape) => contexts.indexOf(contextOf(conversation, shape)))
      .map((at) => timeless(texts[CANDIDATES.indexOf(template)][at]))
      .find(isWhole);
    const messages = conversation.messages.map(marked);
    const request = { messages, tools: JSON.parse(conversation.tools) ?? [], templateArgs: conversation.args };
    const ours = timeless(model.template.render(request, new Date()));
    if (theirs) expect.soft(ours, name).toBe(theirs);
    else expect.soft(isWhole(ours), `${name}: ${ours}`).toBe(true);
    count(template, theirs ? "prompts as in transformers" : "whole prompts where transformers has none");

    const at = messages.findIndex(({ role }) => role === "assistant");
    if (at < 0) continue;
    const following = { ...request, messages: messages.slice(at + 1), earlier: () => messages.slice(0, at) };
    const seam = model.seams.afterReply(messages[at], following, new Date());
    count(template, seam === null ? "histories that the template rewrites" : "seams");
    if (seam === null) continue;
    // A model writes the rest of its call itself, up to a stop token.
    const rest = ours.split(tagsOf([messages[at]]).at(-1)).at(-1);
    const callEnd = messages[at].toolCalls.length > 0 ? firstOf(rest, stopTokens) : 0;
    if (callEnd === undefined) expect.soft(rest.slice(-seam.length), name).toBe(timeless(seam));
    else expect.soft(timeless(seam), name).toBe(rest.slice(callEnd));
    expect.soft(seam.split(token).length, name).toBe(rest.split(token).length);
  }

  const spelled = { messages: [marked(say("user", IMAGE, `USR1 ${token}`))], tools: [], templateArgs: {} };
  const ids = await model.tokenizer.encode(model.template.render(spelled, new Date()));
  expect(ids.filter((each) => each === id)).toHaveLength(1);
});
