// Prefills and reasoning effort on the `trl` wheel's templates, through the gateway, against `transformers`.
import { readFileSync } from "node:fs";
import { afterAll, describe, expect, test } from "vitest";
import { loadModel } from "../../../gateway/model/model.js";
import { assistant, startTestGateway, system, user } from "../../support/gateway.js";
import { contextOf, EPISODES, SHAPES, showsAll } from "./conversations.js";
import { folderFor } from "./folder.js";
import { renderings, TEMPLATES, tally, timeless } from "./support.js";

const CONTINUE = { continue_final_message: true, add_generation_prompt: false };
const [QUESTION, PREFILL] = [user("USR1"), assistant('{"é": ANS2')];
const PREFILLED = [
  { messages: [QUESTION, PREFILL], args: {} },
  { messages: [QUESTION, PREFILL], args: { enable_thinking: false, thinking: false } },
  { messages: [system("SYS1"), QUESTION, assistant("ANS1"), user("USR2"), PREFILL], args: {} },
  { messages: [...EPISODES["parallel calls"].messages.slice(0, 4), PREFILL], tools: EPISODES.calls.tools, args: {} },
];
/** All that the vendors' SDKs can send. */
const EFFORTS = ["none", "minimal", "low", "medium", "high", "xhigh", "max"];
/** The level that each of those becomes. */
const LEVELS_GIVEN = {
  gptoss: "low low low medium high high high",
  glm5_2: "off high high high high max max",
  glm5_3: "low low low high high max max",
  qwen3_8: "off low low medium xhigh xhigh xhigh",
  mistral_medium_3_5: "none high high high high high high",
};

const contextsOf = (messages, args, tools = "null") =>
  SHAPES.map((shape) => contextOf({ messages, tools, args }, shape));
const switched = (isOn) => ({ enable_thinking: isOn, thinking: isOn });
const argsFor = (level) =>
  EFFORTS.includes(level) ? { reasoning_effort: level, reasoning_strength: level } : switched(level === "on");
const inPython = await renderings([
  ...new Set([
    ...PREFILLED.flatMap(({ messages, args, tools }) => contextsOf(messages, { ...args, ...CONTINUE }, tools)),
    ...["on", "off", ...EFFORTS].flatMap((level) => contextsOf([QUESTION], argsFor(level))),
  ]),
]);
const firstWhole = (template, contexts, messages) =>
  contexts.map((context) => inPython(template, context)).find((text) => showsAll(text, messages));
const { count, report } = tally();
afterAll(report);

/** Gives a function that makes one call in a session of its own, in which the model samples `sample`. */
async function serve({ path }) {
  const modelFolder = folderFor(path);
  const { tokenizer } = await loadModel(modelFolder, { reasoningHistory: "keep", specialTokens: "text" });
  const gateway = await startTestGateway({ modelFolder, contextLength: 100_000 });
  return async (messages, fields, sample) => {
    const { chat, finish, status } = await gateway.session();
    const stops = (events) => Object.assign(events.at(-2).choices[0], { finish_reason: "stop" });
    gateway.script({ ids: [...(await tokenizer.encode(`${sample}</s>`))], finish: "length", tamper: stops });
    const reply = await chat(messages, { tools: undefined, ...fields });
    const [{ prompt, ids }, { warnings }] = [gateway.calls.at(-1), await status()];
    expect((await finish()).rows).toMatchObject([{ prompt_ids: prompt, response_ids: ids }]);
    return { reply, prompt: timeless(tokenizer.decode(prompt)), warnings: warnings.map(({ code }) => code) };
  };
}

describe.for(TEMPLATES.filter(({ set }) => set === "trl"))("$name", (template) => {
  test("a prefill's prompt is that of transformers, and the agent gets what follows as text", async () => {
    const ask = await serve(template);
    for (const { messages, args, tools } of PREFILLED) {
      const { prompt, reply } = await ask(
        messages.map(SHAPES[1]),
        { ...CONTINUE, chat_template_kwargs: args, tools: tools && JSON.parse(tools) },
        ", 2}",
      );
      const theirs = firstWhole(template, contextsOf(messages, { ...args, ...CONTINUE }, tools), messages);
      if (theirs) expect.soft(prompt).toBe(theirs);
      expect.soft([prompt.endsWith(PREFILL.content), reply.content]).toEqual([true, ", 2}"]);
      count(template, theirs ? "prefills as in transformers" : "prefills that transformers refuses");
    }
  });

  if (!/reasoning_(effort|strength)|enable_thinking|thinking is/.test(readFileSync(template.path, "utf8"))) return;

  test("every effort gets a reply, with the prompt that transformers gives for it or for the nearest level", async () => {
    const ask = await serve(template);
    const theirs = (args) => firstWhole(template, contextsOf([QUESTION], args), [QUESTION]);
    for (const [at, effort] of EFFORTS.entries()) {
      const { prompt, warnings } = await ask([QUESTION], { reasoning_effort: effort }, "Hm.");
      const named = LEVELS_GIVEN[template.name]?.split(" ")[at];
      const levels = named ? [named] : warnings.includes("ignored_field") ? [...EFFORTS, "on"] : [effort, "off"];
      const allowed = levels
        .filter((level) => level !== "off" || effort === "none")
        .map((level) => theirs(argsFor(level)));
      expect.soft(allowed, effort).toContain(prompt);
      if (named) expect.soft(warnings.includes("ignored_field"), effort).toBe(named !== effort && named !== "off");
      count(template, "efforts");
    }
  });
});
