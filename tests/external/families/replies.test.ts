// What `transformers` writes with each template is read back, however it is cut, and as its own parser reads it.
import { readFileSync } from "node:fs";
import { isDeepStrictEqual } from "node:util";
import { afterAll, expect, test } from "vitest";
import { ownFamily } from "../../../gateway/model/families/index.js";
import { ReplyReader } from "../../../gateway/model/families/reply-reader.js";
import { loadModel } from "../../../gateway/model/model.js";
import { toolSupport } from "../../../src/app/checks/template.js";
import { EXAMPLE_FAMILY, FAMILIES, parse } from "../../support/families.js";
import { scratch } from "../../support/scratch.js";
import { folderFor } from "./folder.js";
import { readInPython, repliesOf, responseTemplateOf, TOOLS } from "./replies.js";
import { TEMPLATES, tally } from "./support.js";

/** Where `transformers` does not get back what it wrote, and we do: TRL's response_templates, the replies, and why. */
const DIFFERENCES = [
  [/^(glm4moe|laguna|nemotron_3|qwen3_5)$/, /outer whitespace/, "it trims a string"],
  [/^(qwen3_5|lfm2_2_5|minicpm5)$/, /lists and objects|nested/, "it keeps a value in Python's notation as a string"],
  [/^minicpm5$/, /spell other values|code/, "it parses a string that spells JSON"],
  [/^gemma4$/, /null|nested/, "it refuses None, and a key with a space"],
  [/^(gemma4|lfm2_2_5|lfm2_2_5_v3|olmo3)$/, /hyphens/, "it cuts a name at a hyphen"],
  [/^lfm2_2_5/, /quotes|backslashes|lines|outer whitespace|code/, "it mistakes a string's quotes or escapes"],
  [/^lfm2_2_5/, /text/, 'it takes ", f(x)" in the text for a call'],
  [/^deepseek_r1_distill$/, /^(?!.*text$)/, "it has no field for calls"],
];

/** The end-of-turn tokens that the models' own files name, where the template spells one and the family has another. */
const ENDS_OF_TURN = [
  [/^smolvlm/, "<end_of_utterance>"],
  [/granite-4/, "<|end_of_text|>"],
  [/ling-3/, "<|role_end|>"],
  [/^Reka/, "<sep>"],
  [/^Spark/, "<｜end▁of▁sentence｜>"],
  [/functionary/, "<|eom_id|>"],
  [/functionary/, "<|eot_id|>"],
];

async function modelFor({ name, path }, family) {
  const source = readFileSync(path, "utf8");
  const ends = ENDS_OF_TURN.flatMap(([names, token]) => (names.test(name) ? [token] : []));
  const stopTokens = FAMILIES.flatMap((family) => family.stopTokens).filter((token) => source.includes(token));
  const folder = folderFor(path, [...stopTokens, ...ends]);
  const model = await loadModel(folder, { reasoningHistory: "keep", specialTokens: "text" }, { family });
  return { ...model, stopIds: [...model.stopIds, ...ends.map((token) => model.tokenizer.addedId(token))] };
}

const optionsFor = (family, { prompt }) => ({ startsInReasoning: family.opensReasoning(prompt), tools: TOOLS });

/** Token by token, and in this vocabulary nearly every byte is one. */
async function read(model, sample) {
  const reader = new ReplyReader(model, { ...optionsFor(model.family, sample), stop: [] }, () => undefined);
  for (const id of await model.tokenizer.encode(sample.text + sample.stopToken)) reader.push(id);
  const { reply, warnings } = reader.end("", "stop");
  const calls = reply.toolCalls.map((call) => [call.name, JSON.parse(call.arguments)]);
  return { parts: { reasoning: reply.reasoning.trim(), text: reply.content.trim(), calls }, warnings };
}

/** Many templates write the same. */
const tried = new Set();

function expectSameAtEveryCut(family, sample) {
  const options = { ...optionsFor(family, sample), stopToken: sample.stopToken };
  const key = JSON.stringify([family.spec, options.startsInReasoning, sample.text]);
  if (tried.has(key)) return;
  tried.add(key);
  const chars = [...sample.text];
  const whole = parse(family, [sample.text], options);
  const cuts = chars.map((_, at) => [chars.slice(0, at).join(""), chars.slice(at).join("")]);
  const faulty = [chars, ...cuts].find((pieces) => !isDeepStrictEqual(parse(family, pieces, options), whole));
  expect.soft(faulty, sample.name).toBeUndefined();
}

/** A forced call must start as the template's does, but for whitespace and empty reasoning. */
function expectForcedAsWritten({ family, template }, { prompt, text }) {
  const bare = (written) => written.replace(/\s|<\/?think>/g, "");
  for (const choice of ["required", { name: "act" }])
    expect.soft(bare(text)).toContain(bare(family.forcedOpening(choice, template.source.toolUse, prompt)));
}

/** gpt-oss's template writes the text beside a call into the channel of reasoning. */
const asWritten = ({ meant }, family) =>
  family.name === "gpt-oss" && meant.calls.length > 0 && meant.text
    ? { ...meant, reasoning: meant.text, text: "" }
    : meant;

const { count, report } = tally();
afterAll(report);
const compared = [];

test.for(TEMPLATES)("$set: $name", async (template, { skip }) => {
  const model = await modelFor(template).catch((error) => {
    if (template.set === "trl") throw error;
    skip(error.message);
  });
  const { family } = model;
  const replies = repliesOf(template, model);
  const showsCalls = replies.some(({ meant }) => meant.calls.length > 0);
  if (template.set !== "trl" && !model.supportsTools && !(showsCalls && family.readsCalls)) {
    expect((await toolSupport(model, {})).noTools).toBeDefined();
    return count(template, showsCalls ? "templates with unknown calls, refused tools" : "templates for chat only");
  }
  if (template.set === "trl") expect(replies).not.toEqual([]);
  count(template, showsCalls ? "templates whose calls are read" : "templates that write no calls");

  const plainCall = replies.find(({ name }) => name === "a call");
  // gpt-oss is forced in the order of Harmony's specification, in which the recipient follows the channel.
  if (plainCall && model.supportsTools && family.name !== "gpt-oss") expectForcedAsWritten(model, plainCall);

  for (const reply of replies) {
    const parts = asWritten(reply, family);
    expect.soft(await read(model, reply), `${reply.name}: ${reply.text}`).toEqual({ parts, warnings: [] });
    expectSameAtEveryCut(family, reply);
    count(template, "replies read back");

    const given = responseTemplateOf(template);
    if (!given) continue;
    const own = ownFamily(given.spec, template.name);
    expectSameAtEveryCut(own, reply);
    const byOwn = (await read({ ...model, family: own }, reply)).parts;
    compared.push({ ...reply, template, given: given.name, spec: given.spec, ours: parts, byOwn });
  }
  if (responseTemplateOf(template)) count(template, "templates with a response_template");
});

test("the manual's example reads what Functionary's template writes", async () => {
  const template = TEMPLATES.find(({ name }) => name.endsWith("functionary-medium-v3.1"));
  const model = await modelFor(template, `${scratch({ "family.yaml": EXAMPLE_FAMILY })}/family.yaml`);
  expect((await toolSupport(model, {})).finding.level).toBe("ok");
  for (const reply of repliesOf(template, model))
    expect(await read(model, reply), reply.name).toEqual({ parts: reply.meant, warnings: [] });
});

test("transformers reads the same, with the shipped family and with TRL's response_template", async () => {
  const unused = new Set(DIFFERENCES);
  for (const [at, theirs] of (await readInPython(compared)).entries()) {
    const { template, name, given, ours, byOwn } = compared[at];
    const label = `${template.name}: ${name}`;
    const difference = isDeepStrictEqual(ours, theirs)
      ? undefined
      : DIFFERENCES.find(([templates, replies]) => templates.test(given) && replies.test(name));
    if (!difference) expect.soft(ours, label).toEqual(theirs);
    unused.delete(difference);
    count(template, difference ? `transformers differs, as ${difference[2]}` : "transformers agrees");

    // Where it raises an error, the call is malformed to us.
    const isSame = theirs ? isDeepStrictEqual(byOwn, theirs) : byOwn.calls.length === 0;
    if (!isSame) expect.soft(byOwn, `${label}, by its response_template`).toEqual(ours);
    count(template, `by the response_template, ${isSame ? "as in transformers" : "right where transformers is not"}`);
  }
  expect([...unused]).toEqual([]);
});
