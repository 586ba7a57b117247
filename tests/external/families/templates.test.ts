// Our Jinja against Python's, on every template that was downloaded.
import { readdirSync, readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { parseObjectExactly } from "../../../common/spellings.js";
import { compileJinja } from "../../../gateway/model/jinja/jinja.js";
import { DOWNLOADS, python, withTools } from "./support.js";

const user = (content) => ({ role: "user", content });
const call = (id, args) => ({ id, type: "function", function: { name: "ls", arguments: args } });
const common = { bos_token: "<s>", eos_token: "</s>", add_generation_prompt: true, documents: null };
const opening = [{ role: "system", content: " Be brief.\n" }, user("\ufeffList é.\x85 ")];
const calling = (...calls) => [
  { role: "assistant", content: "", reasoning_content: "\n  Hm.\n", thinking: "\n  Hm.\n", tool_calls: calls },
  ...calls.map(({ id }) => ({ role: "tool", tool_call_id: id, content: 'a "b"\n' })),
];
const first = call("abcdefghi", { path: "src", all: true, skip: ["x", null], depth: 1.5, more: { a: false } });

const CONTEXTS = [
  withTools({ ...common, messages: [user("Hi")] }, "null"),
  withTools(
    {
      ...common,
      messages: [...opening, { role: "assistant", content: "<think>\na\n</think>\n\n b" }, user("On.")],
      enable_thinking: false,
    },
    "null",
  ),
  withTools({ ...common, messages: opening }),
  withTools({
    ...common,
    messages: [...opening, ...calling(first), { role: "assistant", content: "Done." }, user("On.")],
  }),
  withTools({ ...common, messages: [...opening, ...calling(first, call("123456789", {}))] }),
];

/** Each uses a Jinja feature that we refuse. None is of a family that we claim. */
const UNSUPPORTED =
  /^(ByteDance-Seed|GigaChat3|IFM-K2|deepseekv4_1|idefics|llava|meetkai|muse.spark|openbmb|smolvlm|tencent-Hy3)/;

test("fault 4: a template gives the text that transformers gives, or fails loudly", async () => {
  const names = readdirSync(DOWNLOADS).filter((name) => name.endsWith(".jinja") && !name.includes("_training"));
  const expected = await python("texts", {
    templates: names.map((name) => `${DOWNLOADS}/${name}`),
    contexts: CONTEXTS,
  });
  const refused = new Map();
  let equal = 0;
  for (const [at, name] of names.entries())
    for (const [which, context] of CONTEXTS.entries()) {
      if (expected[at][which] === null) continue;
      let text = "";
      try {
        const render = compileJinja(readFileSync(`${DOWNLOADS}/${name}`, "utf8").replaceAll("\r\n", "\n"));
        text = render({ given: parseObjectExactly(context), shield: (each) => each, own: {}, now: new Date() });
      } catch (error) {
        refused.set(name, error.message);
        continue;
      }
      // Python ran a moment earlier.
      const timeless = (each) => each.replace(/\d\d:\d\d(:\d\d)?/g, "TIME");
      expect.soft(timeless(text), `${name}, conversation ${which}`).toBe(timeless(expected[at][which]));
      equal++;
    }
  console.log(`${names.length} templates: ${equal} renderings compared, and ${refused.size} templates refused`);
  expect([...refused].filter(([name]) => !UNSUPPORTED.test(name))).toEqual([]);
  expect(equal).toBeGreaterThan(3 * names.length);
});
