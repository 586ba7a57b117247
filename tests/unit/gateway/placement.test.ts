import fc from "fast-check";
import { expect, test } from "vitest";
import { digestOf } from "../../../common/digest.js";
import { knownDigests } from "../../../gateway/fast/known-digests.js";
import { afterEcho } from "../../../gateway/tree/history.js";
import { TurnTree } from "../../../gateway/tree/tree.js";

const ID_SPELLINGS = [
  (id) => id,
  (id) => id.replace("_", ""),
  (id) => id.slice(0, 9),
  (id) => `own-${id}`,
  (_, at) => `${at}`,
  () => "",
];
const said = (content, toolCalls = []) => ({ role: "assistant", content, reasoning: "", toolCalls });

function echoOf({ prefill = "", content, reasoning, toolCalls }, { ids, thinks, isSplit }) {
  const calls = toolCalls.map((call, at) => ({ ...call, id: ID_SPELLINGS[ids](call.id, at) }));
  const text = `${thinks ? `<think>${reasoning}</think>\n` : ""}${prefill}${content}`;
  return [
    ...(isSplit ? [said(text), said("", calls)] : [said(text, calls)]),
    ...calls.map(({ id }, at) => ({ role: "tool", toolCallId: id, content: `result ${at}` })),
    { role: "user", content: "Go on." },
  ];
}

function replyAt(index, { content, prefill, calls }) {
  const toolCalls = Array.from({ length: calls }, (_, at) => ({
    id: `call_${digestOf([index, at]).slice(0, 24)}`,
    name: "act",
    arguments: "{}",
  }));
  return { ...said(content, toolCalls), id: `${index}`, prefill, reasoning: `thought ${index}`, stopSequence: null };
}

function store(tree, { parent, keys }, reply) {
  const [index, echo] = [tree.turns.length, afterEcho(keys.history, reply)];
  const sampled = { ids: [1] };
  tree.add({
    index,
    parent: parent?.index ?? null,
    keys: { echo, ...keys },
    reply,
    sampled,
    label: null,
    delivery: index,
  });
}

test("however each request spells its echoes, it has the parent and digests of a plain one, with remembered digests too", () => {
  const spelling = fc.record({ ids: fc.nat(ID_SPELLINGS.length - 1), thinks: fc.boolean(), isSplit: fc.boolean() });
  const step = fc.record({
    content: fc.constantFrom("", "Same.", '{"a": 1}'),
    prefill: fc.constantFrom(undefined, "So: "),
    calls: fc.nat(3),
    spellings: fc.array(spelling, { minLength: 6, maxLength: 6 }),
  });
  const property = fc.property(fc.array(step, { maxLength: 6 }), (steps) => {
    const tree = new TurnTree([], () => ({ messages: [] }));
    const digestMemo = knownDigests();
    const place = (echo, more = {}) => {
      const messages = [{ role: "user", content: "Go." }, ...tree.turns.flatMap(echo)];
      return tree.place({ messages, tools: [], templateArgs: {}, toolChoice: "auto", label: null, ...more });
    };
    for (const [index, { spellings, ...shape }] of steps.entries()) {
      const respelled = ({ reply }, at) => echoOf(reply, spellings[at]);
      const plain = place(({ reply }) => echoOf({ ...reply, prefill: "" }, { ids: 0 }));
      const placement = place(respelled);
      expect(placement.parent?.index ?? -1).toBe(index - 1);
      expect([placement.keys, placement.added]).toEqual([plain.keys, plain.added]);
      expect(place(respelled, { digestMemo })).toEqual(placement);
      store(tree, placement, replyAt(index, shape));
    }
  });
  fc.assert(property, { seed: 3, numRuns: 300 });
});
