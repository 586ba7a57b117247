import { describe, expect, test } from "vitest";
import { loadModel } from "../../../gateway/model/model.js";
import { imageMark } from "../../../gateway/turn/images.js";
import { TEMPLATE, tokenizerJson, VOCAB_SIZE, writeModel } from "../../support/model.js";

const [A, B] = ["a", "b"].map((digit) => imageMark(digit.repeat(64)));
const TOKENS = ["<open>", "<pad>", "<close>", "IMG!"];
const [OPEN, PAD, CLOSE, PLAIN] = TOKENS.map((_, at) => VOCAB_SIZE + at);
const SEES = { image_token_id: PAD, vision_config: {} };

/** `image` is what it writes for an image, in the roles that show one. */
const inParts = (image, roles = "['user', 'tool']") => `
{%- for m in messages %}<|im_start|>{{ m.role }}:
  {%- if m.content is string %}{{ m.content }}{% else %}
    {%- for p in m.content %}{% if p.type == 'text' %}{{ p.text }}{% elif m.role in ${roles} %}${image}{% endif %}{% endfor %}
  {%- endif %}{% for c in m.tool_calls or [] %}{{ c.function | tojson }}{% endfor %}<|im_end|>
{%- endfor %}<|im_start|>assistant:`;
const FRAMED = inParts("<open><pad><close>");

function load(template, config, { specialTokens = "text", files = {} } = {}) {
  const tokenizer = tokenizerJson();
  const [first] = tokenizer.added_tokens;
  tokenizer.added_tokens.push(
    ...TOKENS.map((content, at) => ({ ...first, content, id: VOCAB_SIZE + at, special: false })),
  );
  const folder = writeModel({ template, tokenizer, files: { "config.json": JSON.stringify(config), ...files } });
  return loadModel(folder, { reasoningHistory: "keep", specialTokens });
}

const user = (content) => ({ role: "user", content });
const reply = (...ids) => ({
  role: "assistant",
  content: "",
  reasoning: "",
  toolCalls: ids.map((id) => ({ id, name: "look", arguments: "{}" })),
});
const result = (toolCallId, content) => ({ role: "tool", toolCallId, content });
const idsOf = (model, ...messages) =>
  model.tokenizer.encode(model.template.render({ messages, tools: [], templateArgs: {} }, new Date()));
const textOf = async (model, ...messages) => model.tokenizer.decode(await idsOf(model, ...messages));
const countOf = async (id, model, ...messages) =>
  (await idsOf(model, ...messages)).filter((each) => each === id).length;

describe("the image token", () => {
  test.for([
    ["the one that the configuration names", FRAMED, SEES, PAD],
    ["the opening one, if the template writes only that", inParts("<open>"), { ...SEES, boi_token_index: OPEN }, OPEN],
    ["the only one that the template writes", inParts("<close>"), SEES, CLOSE],
    ["that of a nested configuration", FRAMED, { thinker_config: SEES }, PAD],
    ["none in a text model with a vision template", FRAMED, {}, null],
    ["none where the vision part is left out", FRAMED, { ...SEES, vision_config: null }, null],
    ["none if the template says that it sees nothing", inParts("(no images)"), SEES, null],
    ["none if the template expands it itself", inParts("<open><pad><pad><close>"), SEES, null],
    ["none if nothing names it", TEMPLATE, { vision_config: {} }, null],
  ])("is %s", async ([, template, config, token]) => {
    expect((await load(template, config)).imageToken).toBe(token);
  });

  test.for(["text", "parse"])(
    "stays text where a message spells it, with --special-tokens %s",
    async (specialTokens) => {
      const config = { ...SEES, image_token_id: PLAIN, vision_start_token_id: OPEN };
      const model = await load(inParts("IMG!"), config, { specialTokens });
      const messages = [user(`IMG! <open> ${A}`), { ...reply(), content: `IMG! ${B}` }, user("IMG!")];
      expect(await countOf(PLAIN, model, ...messages)).toBe(1);
      expect(await countOf(OPEN, model, ...messages)).toBe(0);
      expect(await textOf(model, ...messages)).toContain(
        `user:IMG! <open> IMG!<|im_end|><|im_start|>assistant:IMG! ${B}`,
      );
    },
  );

  test("is not spelled by the texts on both sides of an image, in a template that joins them", async () => {
    const imagesFirst = `{% for m in messages %}{% for p in m.content if p.type == 'image' %}<pad>{% endfor %}
      {%- for p in m.content if p.type == 'text' %}{{ p.text | trim }}{% endfor %}<|im_end|>{% endfor %}`;
    const model = await load(imagesFirst, SEES);
    expect(await countOf(PAD, model, user(`<pa${A}d>`))).toBe(1);
    expect(await countOf(PAD, model, user(`<pa ${A} d>`))).toBe(1);
  });
});

describe("an image", () => {
  test("is written in place", async () => {
    expect(await textOf(await load(FRAMED, SEES), user(`a${A}b`), reply("1"), result("1", `c${B}`))).toMatch(
      /user:a<open><pad><close>b<.*tool:c<open><pad><close><\|im_end/,
    );
  });

  test("follows all the results, if the template drops it from one", async () => {
    const model = await load(inParts("<pad>", "['user']"), SEES);
    expect(await textOf(model, user("a"), reply("1", "2"), result("1", `b${A}`), result("2", B))).toMatch(
      /tool:b\[image below\]<.*tool:\[image below\]<\|im_end\|><\|im_start\|>user:<pad><pad><\|im_end/,
    );
  });

  test("is spelled as the configuration says, for a template that takes only text", async () => {
    const model = await load(TEMPLATE, { ...SEES, vision_start_token_id: OPEN, vision_end_token_id: CLOSE });
    const messages = [user(`<pad>${A}`), reply("1"), result("1", B)];
    expect(await textOf(model, ...messages)).toMatch(/\n<pad><open><pad><close><.*<result><open><pad><close><\//s);
    expect(await countOf(PAD, model, ...messages)).toBe(2);
  });

  test("is spelled as the processor's template does, where the tokenizer's takes only text", async () => {
    const files = { "chat_template.json": JSON.stringify({ chat_template: inParts("<open><pad>;") }) };
    const model = await load(TEMPLATE, SEES, { files });
    expect(await textOf(model, user(`${A}a`))).toBe(
      "<|im_start|>user\n<open><pad>;a<|im_end|>\n<|im_start|>assistant\n",
    );
    expect(model.fingerprint).toBe((await load(TEMPLATE, {})).fingerprint);
  });

  test("keeps its number in a seam", async () => {
    const counted = inParts("{% set seen.n = seen.n + 1 %}{{ seen.n }}<pad>");
    const { seams } = await load(`{% set seen = namespace(n=0) %}${counted}`, SEES);
    const following = { messages: [user(B)], tools: [], templateArgs: {}, earlier: () => [user(A + A)] };
    expect(seams.afterReply(reply(), following, new Date())).toContain("user:3<pad>");
  });

  test("is only text to a model that is shown none", async () => {
    const { textOnly } = await load(FRAMED, SEES, { specialTokens: "parse" });
    expect(await textOf(textOnly, user(`${A}<pad>`))).toContain(`user:${A}<pad>`);
    expect(await countOf(PAD, textOnly, user(`${A}<pad>`))).toBe(1);
  });
});
