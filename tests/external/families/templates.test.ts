// Whole conversations on every template that was downloaded, against `transformers`.
import { readFileSync } from "node:fs";
import { afterAll, describe, expect, test } from "vitest";
import { parseObjectExactly } from "../../../common/spellings.js";
import { compileJinja } from "../../../gateway/model/jinja/jinja.js";
import { loadModel } from "../../../gateway/model/model.js";
import { CONVERSATIONS, contextOf, lowered, SHAPES, showsAll } from "./conversations.js";
import { folderFor } from "./folder.js";
import { renderings, TEMPLATES, tally, timeless } from "./support.js";

const SETTINGS = { reasoningHistory: "keep", specialTokens: "parse" };
const contextsOf = (conversation) => SHAPES.map((shape) => contextOf(conversation, shape));
const contexts = [...new Set(Object.values(CONVERSATIONS).flatMap(contextsOf))];
const inPython = await renderings(contexts);
const { count, report } = tally();
afterAll(report);

describe.for(TEMPLATES)("$set: $name", (template) => {
  test("our Jinja gives the text of Python's, and fails where that does", () => {
    const render = compileJinja(readFileSync(template.path, "utf8"));
    for (const context of contexts) {
      const ours = () => render({ given: parseObjectExactly(context), shield: String, own: {}, now: new Date() });
      const theirs = inPython(template, context);
      if (theirs === null) expect(ours, context).toThrow();
      else expect(timeless(ours()), context).toBe(theirs);
      count(template, theirs === null ? "refusals as in Python" : "renderings as in Python");
    }
  });

  test("a conversation's prompt is that of transformers, or shows what transformers loses", async ({ skip }) => {
    const wholeInPython = (conversation) =>
      contextsOf(conversation)
        .map((context) => inPython(template, context))
        .find((text) => showsAll(text, conversation.messages));
    if (!Object.values(CONVERSATIONS).some(wholeInPython)) {
      count(template, `transformers shows no conversation with ${template.name}`);
      skip("transformers shows no conversation with this template");
    }
    const model = await loadModel(folderFor(template.path), SETTINGS);
    for (const [name, conversation] of Object.entries(CONVERSATIONS)) {
      const { messages, tools } = parseObjectExactly(contextOf(conversation, SHAPES[0]));
      const request = { messages: messages.map(lowered), tools: tools ?? [], templateArgs: conversation.args };
      const theirs = wholeInPython(conversation);
      let ours = null;
      try {
        ours = timeless(model.template.render(request, new Date()));
      } catch (error) {
        if (theirs) throw error;
      }
      if (theirs) expect.soft(ours, name).toBe(theirs);
      // Some of llama.cpp's templates are written for its own Jinja, or for one kind of request.
      else if (template.set === "trl") expect.soft(showsAll(ours, messages), `${name}: ${ours}`).toBe(true);
      const outcome = showsAll(ours, messages)
        ? "whole prompts where transformers has none"
        : "prompts that neither has";
      count(template, theirs ? "prompts as in transformers" : outcome);
    }
  });
});
