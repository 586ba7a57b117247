// Where a model's family comes from: its template, its own `response_template`, or a user's file.
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { parse as parseYaml } from "yaml";
import { loadFamily } from "../../../gateway/model/families/index.js";
import { ReplyReader } from "../../../gateway/model/families/reply-reader.js";
import { loadModel } from "../../../gateway/model/model.js";
import { ARGS, EXAMPLE_FAMILY, EXAMPLE_TEMPLATE, parse, TOOLS } from "../../support/families.js";
import { spelled, TEMPLATE, tokenizerJson, toolCall, writeModel } from "../../support/model.js";
import { scratch } from "../../support/scratch.js";

const SETTINGS = { reasoningHistory: "keep", specialTokens: "text" };
const fileOf = (content, name = "family.yaml") => join(scratch({ [name]: content }), name);

function withTokens(...spellings) {
  const tokenizer = tokenizerJson();
  const last = tokenizer.added_tokens.at(-1);
  tokenizer.added_tokens.push(
    ...spellings.map((content, at) => ({ ...last, id: last.id + at + 1, content, special: true })),
  );
  return tokenizer;
}

function modelWith({ template = TEMPLATE, response_template, tokenizer, family }) {
  const config = JSON.stringify({ eos_token: "<|im_end|>", chat_template: template, response_template });
  return loadModel(writeModel({ tokenizer, files: { "tokenizer_config.json": config } }), SETTINGS, { family });
}

/** Takes text, or ids. */
async function read(model, sampled) {
  const reader = new ReplyReader(model, { startsInReasoning: false, tools: TOOLS, stop: [] }, () => undefined);
  for (const id of typeof sampled === "string" ? await model.tokenizer.encode(sampled) : sampled) reader.push(id);
  const { reply, warnings } = reader.end("", "stop");
  const calls = reply.toolCalls.map((call) => [call.name, call.arguments]);
  return { reasoning: reply.reasoning, text: reply.content, calls, warnings: warnings.map(({ code }) => code) };
}

describe("a model's own response_template", () => {
  const response_template = {
    defaults: { role: "assistant" },
    start_anchor: "<|im_start|>assistant\n",
    fields: {
      thinking: { open: "<think>", close_pattern: String.raw`</think>\s*` },
      content: { close: "<|im_end|>" },
      tool_calls: {
        open_pattern: String.raw`<function=(?P<tool>\w+)>`,
        close: "</function>",
        repeats: true,
        content: "json",
        transform: { type: "function", function: { name: "{tool}", arguments: "{content}" } },
      },
    },
  };
  const broken = { fields: { citations: { open: "<cite>" } } };

  test("reads calls that no shipped family does, and forces them as the template writes them", async () => {
    expect((await modelWith({ template: EXAMPLE_TEMPLATE })).supportsTools).toBe(false);
    const model = await modelWith({ template: EXAMPLE_TEMPLATE, response_template });
    expect(model).toMatchObject({ supportsTools: true, family: { name: "response_template" } });
    expect(await read(model, `<think>Hm.</think>\nLooking.<function=ls>${ARGS}</function><|im_end|>`)).toEqual({
      reasoning: "Hm.",
      text: "Looking.",
      calls: [["ls", ARGS]],
      warnings: [],
    });
    expect(model.family.forcedOpening({ name: "ls" }, EXAMPLE_TEMPLATE, "")).toBe("<function=ls>");
  });

  test("gives way to a shipped family that reads the template's calls, and then leaves the fingerprint alone", async () => {
    const { fingerprint } = await modelWith({});
    for (const given of [response_template, broken])
      expect(await modelWith({ response_template: given })).toMatchObject({ fingerprint, family: { name: "hermes" } });
  });

  test("is refused if it is needed and cannot be followed, unless --family stands in", async () => {
    const options = { template: EXAMPLE_TEMPLATE, response_template: broken };
    await expect(modelWith(options)).rejects.toThrow(
      /--family is needed.*tokenizer_config\.json.*no place for citations/,
    );
    expect((await modelWith({ ...options, family: fileOf(EXAMPLE_FAMILY) })).supportsTools).toBe(true);
  });
});

describe("a user's file", () => {
  const asJson = parseYaml(EXAMPLE_FAMILY);

  test.each([
    ["with Windows line ends and a byte order mark", `\ufeff${EXAMPLE_FAMILY.replaceAll("\n", "\r\n")}`],
    ["in UTF-16", Buffer.from(`\ufeff${EXAMPLE_FAMILY}`, "utf16le")],
    ["with a comment and a document marker", `# Mine.\n---\n${EXAMPLE_FAMILY}`],
    ["as JSON with tabs", JSON.stringify(asJson, null, "\t")],
    ["inside a tokenizer_config.json", JSON.stringify({ eos_token: "</s>", response_template: asJson })],
  ])("%s is the same family", async (_name, content) => {
    const family = await loadFamily(fileOf(content, "other.json"));
    expect(family.identity).toBe((await loadFamily(fileOf(EXAMPLE_FAMILY))).identity);
    expect(parse(family, [`<function=ls>${ARGS}</function>`]).calls).toEqual([["ls", ARGS]]);
  });

  test("is in the fingerprint by its content", async () => {
    const [first, second] = await Promise.all(
      [EXAMPLE_FAMILY, `${EXAMPLE_FAMILY}single_call: true`].map((text) => modelWith({ family: fileOf(text) })),
    );
    expect(first.fingerprint).not.toBe(second.fingerprint);
  });

  const calls = (keys) => `fields:\n  tool_calls: { ${keys} }`;

  test.each([
    ["", /family\.yaml: .*needs `fields`/],
    ['{"eos_token": "</s>", "chat_template": ""}', /family\.yaml: .*needs `fields`.*response_template/],
    ["fields:\n  tool_calls: [\n", /family\.yaml:3: /],
    [calls("opne: <a>"), /fields\.tool_calls: .*"opne"/],
    [calls("close: </a>, content: json"), /fields\.tool_calls: needs open or open_pattern/],
    [calls("open: <a>"), /fields\.tool_calls\.content: .*json, xml-inline, kv-lines or python-call-list/],
    [calls("open: [TOOL_CALLS], content: json"), /fields\.tool_calls\.open: .*"\[TOOL_CALLS\]"/],
    [calls("open: <a>, open_pattern: a, content: json"), /open: cannot stand beside open_pattern/],
    [calls("open_pattern: '(a', content: json"), /open_pattern: not a usable pattern: a group is never closed/],
    [calls("open_pattern: 'a++', content: json"), /the possessive \+\+ is not supported/],
    [calls("open: <a>, content: xml-inline"), /content_args: needs a tag_pattern/],
    [calls("open: <a>, content: xml-inline, content_args: { tag_pattern: a }"), /needs a group \(\?P<key>/],
    [calls("open: <a>, content: json, transform: { name: 'x{name}' }"), /mixes a placeholder with text/],
  ])("%j is refused", async (content, message) => {
    await expect(loadFamily(fileOf(content))).rejects.toThrow(message);
  });

  test("that is missing is told from a shipped name", async () => {
    await expect(loadFamily("hermez")).rejects.toThrow(/hermez is neither a file nor one of .*hermes/);
  });

  test("can read lines, typed by the schema, and shape each item of a list", async () => {
    const lines = calls("open_pattern: '<(?P<name>\\w+)>', close: <.>, content: kv-lines");
    expect(parse(await loadFamily(fileOf(lines)), ["<ls>\npath: 1:2\nsize: 3\n<.>"]).calls).toEqual([
      ["ls", '{"path": "1:2", "size": 3}'],
    ]);
    const shaped = calls(
      "open: <a>, content: json, transform_each: true, transform: { name: '{f}', arguments: '{a.b}' }",
    );
    expect(parse(await loadFamily(fileOf(shaped)), [`<a>[{"f": "ls", "a": {"b": ${ARGS}}}]`]).calls).toEqual([
      ["ls", ARGS],
    ]);
  });
});

test("a closing token inside a string is part of it, and a spelled marker is no marker", async () => {
  const model = await modelWith({});
  const args = '{"path": "a</tool_call>b"}';
  expect(await read(model, toolCall("ls", args))).toMatchObject({ text: "", calls: [["ls", args]], warnings: [] });
  expect(await read(model, spelled(toolCall("ls", ARGS)))).toMatchObject({ text: toolCall("ls", ARGS), calls: [] });
});

describe("reasoning between markers that no family has", () => {
  const tokenizer = withTokens("<|muse|>", "<|done|>");
  const reply = "<|muse|>Hm.<|done|>Hi.";

  test("is reasoning if the template writes it so", async () => {
    const template = TEMPLATE.replaceAll("<think>", "<|muse|>").replace("</think>", "<|done|>");
    const model = await modelWith({ template, tokenizer });
    expect(await read(model, reply)).toMatchObject({ reasoning: "Hm.", text: "Hi.", warnings: [] });
  });

  test("is otherwise text, with a warning", async () => {
    expect(await read(await modelWith({ tokenizer }), reply)).toMatchObject({
      text: reply,
      warnings: ["unknown_marker"],
    });
  });
});

test("a forced call that is learnt from the template leaves out the turn's header", async () => {
  const template = EXAMPLE_TEMPLATE.replace("<function=", "@call=").replace("if open_reasoning", "if true");
  const { family } = await modelWith({ template, family: fileOf(EXAMPLE_FAMILY.replace("<function=", "@call=")) });
  expect(family.forcedOpening({ name: "ls" }, template, "")).toBe("@call=ls>");
});

// A store holds these, and its sessions cannot go on under any other.
test.each([
  ["hermes", "9780ac69a828df20c3d4eae6363f862a"],
  ["qwen-xml", "5fbf64cdbea9e92ecf59538b62fe8d4c"],
  ["glm", "cf7e46e2d8f99dfe52bf4051550061ac"],
  ["llama3", "3b68a5a0daad2b05c614c0843714f90b"],
  ["mistral", "1b143282e71b3e91cd509d9b6bae2d73"],
  ["deepseek", "0fa970b867407bf5d24faea6091faa81"],
  ["kimi", "ddb349176c7386bd0bfc7b489ddd8cc1"],
  ["gpt-oss", "05daf380edcc113c2e6e00baec826d39"],
  ["plain", "822611cbea236081dc3c259ebef73404"],
])("the fingerprint of a model in %s is that of release a02db12", async (family, fingerprint) => {
  const stops = "<|user|> <|observation|> <|eot_id|> <|eom_id|> </s> <｜end▁of▁sentence｜> <|return|> <|call|> <|end|>";
  expect((await modelWith({ family, tokenizer: withTokens(...stops.split(" ")) })).fingerprint).toBe(fingerprint);
});
