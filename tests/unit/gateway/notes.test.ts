// A call that is read with the notes of its conversation's last one comes out as it would alone.
import fc from "fast-check";
import { expect, test } from "vitest";
import { digestOf } from "../../../common/digest.js";
import { parseBody, validate } from "../../../common/http/body.js";
import { readImage } from "../../../gateway/dialects/images.js";
import { findModelRoute } from "../../../gateway/dialects/routes.js";
import { newMemory, requestCache } from "../../../gateway/fast/request-cache.js";
import { afterEcho } from "../../../gateway/tree/history.js";
import { LastPrompt } from "../../../gateway/tree/last-prompt.js";
import { TurnTree } from "../../../gateway/tree/tree.js";
import { Rope } from "../../../sidecar/link/rope.js";
import { NOTHING_STORED } from "../../support/field-walk.js";
import { fuzzing } from "../../support/fuzz.js";
import { assistant, system, TOOLS, user } from "../../support/gateway.js";
import { greyPng } from "../../support/toy-model.js";

const PNG = greyPng(1).toString("base64");
const BILLING = "x-anthropic-billing-header: 1\nBe brief.";
const result = (more) => user([{ type: "tool_result", tool_use_id: "a", content: "x", ...more }]);

/** For each dialect: the history's key, items for it, and other fields. */
const DIALECTS = {
  "chat/completions": [
    "messages",
    [
      ...[system(BILLING), system("Later."), user("Go."), assistant("A."), { role: "nobody" }],
      user([{ type: "image_url", image_url: { url: `data:image/png;base64,${PNG}` } }]),
      user([{ type: "input_audio" }]),
      { role: "assistant", content: "B.", refusal: "No.", prefix: true },
      { role: "assistant", tool_calls: ["a", "b"].map((id) => ({ id, function: { name: "ls", arguments: "{}" } })) },
      ...["a", "b"].map((id) => ({ role: "tool", tool_call_id: id, content: id })),
    ],
    [{}, { tools: TOOLS }, { user: "u", temperature: 1 }],
  ],
  messages: [
    "messages",
    [
      ...[user("Go."), user([]), assistant("A."), result(), result({ is_error: true }), result({ status: "running" })],
      user([{ type: "image", source: { type: "base64", data: PNG } }]),
      user([{ type: "text", text: "T.", temperature: 1 }]),
      result({ content: [{ type: "tool_reference", tool_name: "late" }] }),
      assistant([{ type: "redacted_thinking" }, { type: "thinking", thinking: "Hm." }]),
      assistant([{ type: "tool_use", id: "a", name: "ls", input: { n: 1 } }]),
      { role: "system", content: "Once.", clear_at: "next_user_message" },
      { role: "system", content: [], output_config: { effort: "low" } },
      { role: "system", content: [{ type: "tool_removal", tool: { type: "tool_reference", name: "ls" } }] },
    ],
    [{}, { system: BILLING }, { tools: [{ name: "ls" }, { name: "late", defer_loading: true }] }],
  ],
  responses: [
    "input",
    [
      ...[user("Go."), assistant("A."), system("Later.")],
      user([{ type: "input_image", image_url: `data:image/png;base64,${PNG}` }]),
      { type: "reasoning", id: "r", encrypted_content: "SG0u", summary: [{ type: "summary_text", text: "Hm." }] },
      { type: "function_call", call_id: "a", name: "ls", arguments: "{}" },
      { type: "function_call_output", call_id: "a", output: "x" },
      { type: "local_shell_call_output", id: "a", output: "x" },
      { type: "additional_tools", tools: [{ type: "function", name: "late" }] },
      { type: "configuration_update", reasoning: { effort: "low" } },
    ],
    [{}, { instructions: "Be brief." }, { tools: [{ type: "function", name: "ls" }] }],
  ],
  "models/m:generateContent": [
    "contents",
    [
      { role: "user", parts: [{ text: "Go.", videoMetadata: {} }] },
      { role: "user", parts: [{ inlineData: { mimeType: "image/png", data: PNG } }] },
      { role: "user", parts: [{ functionResponse: { name: "ls", response: { output: "x" } } }] },
      { role: "model", parts: [{ text: "A." }] },
      { role: "model", parts: [{ text: "Hm.", thought: true }, { functionCall: { name: "ls" } }] },
    ],
    [
      {},
      { systemInstruction: { parts: [{ text: "Be brief." }] } },
      { tools: [{ functionDeclarations: [{ name: "ls" }] }] },
    ],
  ],
};

/** Later bodies share its parts, so to change one must fail. */
function frozen(value) {
  if (typeof value === "object" && value) for (const member of Object.values(Object.freeze(value))) frozen(member);
  return value;
}

test.each(Object.entries(DIALECTS))("%s is lowered the same", (route, [key, items, fields]) => {
  const { dialect } = findModelRoute(`/sessions/s/v1/${route}`);
  const lower = ({ value, check = validate, memory }, images) => {
    try {
      return dialect.read(frozen(value), NOTHING_STORED, check, images, memory).call;
    } catch (error) {
      expect(error.code, error.stack).toBe("invalid_request");
      return error.message;
    }
  };
  const step = fc.record({
    cut: fc.constantFrom(0, 0, 0, 1, 3),
    add: fc.array(fc.constantFrom(...items), { maxLength: 3 }),
    others: fc.constantFrom(fields[1], fields[1], ...fields),
  });
  let shared = 0;
  fc.assert(
    fc.property(fc.array(step, { maxLength: 8 }), fc.constantFrom(undefined, readImage), (steps, images) => {
      const cache = requestCache(1e6);
      let [history, last] = [[], []];
      for (const { cut, add, others } of steps) {
        history = [...history.slice(0, Math.max(history.length - cut, 0)), ...add];
        const body = Buffer.from(JSON.stringify({ max_tokens: 9, [key]: history, ...others }));
        const call = lower(cache.parse("s", new Rope([body])) ?? { value: parseBody(body) }, images);
        expect(call).toEqual(lower({ value: parseBody(body) }, images));
        shared += Number(call.messages?.some((message) => last.includes(message)) ?? 0);
        last = call.messages ?? [];
      }
    }),
    fuzzing(400),
  );
  expect(shared).toBeGreaterThan(100);
});

test("it is placed the same, whatever has become of the tree", () => {
  const step = fc.record({
    move: fc.constantFrom(
      ...Array(12).fill("on"),
      "again",
      "back",
      "edit",
      "respell",
      "split",
      "own reply",
      "twin",
      "tools",
    ),
    at: fc.nat(),
    content: fc.constantFrom("A.", "B."),
    calls: fc.constantFrom(0, 0, 1),
    isDelivered: fc.constantFrom(true, true, true, false),
  });
  const said = (content, toolCalls = []) => ({ role: "assistant", content, reasoning: "", toolCalls });
  let skipped = 0;
  fc.assert(
    fc.property(fc.array(step, { maxLength: 14, size: "max" }), fc.boolean(), (steps, opensWithUser) => {
      const tree = new TurnTree([], () => ({ messages: [] }));
      const memory = newMemory();
      let [messages, tools, deliveries] = [[system("Be brief."), ...(opensWithUser ? [user("Go.")] : [])], [], 0];
      for (const { move, at, content, calls, isDelivered } of steps) {
        const call = { messages, tools, templateArgs: {}, toolChoice: "auto", label: null };
        let hashed = 0;
        const digestMemo = (digest, history, message) => ++hashed && digest(history, message);
        const placement = tree.place({ ...call, memory, digestMemo });
        expect(placement).toEqual(tree.place(call));
        skipped += Number(hashed < messages.length - 2);
        for (const turn of placement.echoed) turn.delivery = deliveries++;

        const { parent, keys } = placement;
        const index = tree.turns.length;
        const toolCalls = calls ? [{ id: `call_${digestOf(index).slice(0, 24)}`, name: "ls", arguments: "{}" }] : [];
        const reply = { ...said(content, toolCalls), id: `${index}`, stopSequence: null };
        tree.add({
          ...{ index, parent: parent?.index ?? null, keys: { echo: afterEcho(keys.history, reply), ...keys }, reply },
          ...{ sampled: { ids: [1] }, label: null, delivery: isDelivered ? deliveries++ : null },
        });
        const place = at % messages.length;
        if (move === "again") continue;
        if (move === "back") messages = messages.slice(0, place + 1);
        else messages = [...messages, said(content, toolCalls), user("Next.")];
        const old = messages[place];
        if (move === "edit") messages = messages.with(place, { ...old, content: "Edited." });
        if (move === "respell") messages = messages.with(place, { ...old, content: `<think></think>${old.content}` });
        if (move === "split") messages = messages.toSpliced(place + 1, 0, said(""));
        if (move === "own reply") messages = [...messages, said(content), user("Next.")];
        const twin = move === "twin" && tree.turns[at % index];
        if (twin) tree.add({ ...twin, index: index + 1, delivery: deliveries++ });
        if (move === "tools") tools = tools.length > 0 ? [] : structuredClone(TOOLS);
      }
    }),
    fuzzing(600),
  );
  expect(skipped).toBeGreaterThan(100);
});

test("a prompt that is joined onto the last leaves every earlier one as it was", () => {
  const ids = fc.uint32Array({ minLength: 1, maxLength: 6 });
  fc.assert(
    fc.property(fc.array(fc.tuple(fc.constantFrom(1, 1, 1, 2, 99), ids, ids), { maxLength: 20 }), (steps) => {
      const [prompts, made] = [new LastPrompt(), []];
      for (const [back, sampled, contextIds] of steps) {
        const parent = made.at(-back);
        const known = parent && prompts.of(parent);
        const earlier = parent ? [known?.ids ?? Uint32Array.from(parent.plain), sampled] : [];
        const plain = [...(parent ? [...parent.plain, ...sampled] : []), ...contextIds];
        made.push({ contextIds, plain, ids: prompts.join(earlier, contextIds, []) });
        expect(made.map((each) => [...each.ids])).toEqual(made.map((each) => each.plain));
      }
    }),
    fuzzing(300),
  );
});
