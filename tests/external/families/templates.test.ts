// Our Jinja against Python's, on every template that was downloaded.
import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { parseObjectExactly } from "../../../common/spellings.js";
import { compileJinja } from "../../../gateway/model/jinja/jinja.js";
import { CONTEXTS } from "./conversations.js";
import { python, TEMPLATES } from "./support.js";

/** Python ran a moment earlier. */
const timeless = (text) => text?.replace(/\d\d:\d\d(:\d\d)?/g, "TIME") ?? null;

test.for(["trl", "llama.cpp"])(
  "%s: a template gives the text of transformers, and fails where that does",
  async (set) => {
    const templates = TEMPLATES.filter((each) => each.set === set);
    const expected = await python("texts", {
      templates: templates.map(({ path }) => path),
      contexts: Object.values(CONTEXTS),
    });
    for (const [at, { name, path }] of templates.entries()) {
      const render = compileJinja(readFileSync(path, "utf8"));
      for (const [which, [conversation, context]] of Object.entries(CONTEXTS).entries()) {
        const ours = () => render({ given: parseObjectExactly(context), shield: String, own: {}, now: new Date() });
        const [theirs, label] = [expected[at][which], `${name}: ${conversation}`];
        if (theirs === null) expect.soft(ours, label).toThrow();
        else expect.soft(timeless(ours()), label).toBe(timeless(theirs));
      }
    }
    const rendered = expected.flat().filter((text) => text !== null).length;
    const never = templates.filter((_, at) => expected[at].every((text) => text === null)).map(({ name }) => name);
    console.log(
      `${set}: ${templates.length} templates, ${rendered} renderings, ${expected.flat().length - rendered} refusals.`,
      `transformers renders nothing with: ${never.join(", ") || "none"}`,
    );
    expect(rendered).toBeGreaterThan((templates.length * Object.keys(CONTEXTS).length) / 2);
  },
);
