import fc from "fast-check";
import { expect, test } from "vitest";
import { StopFilter } from "../../../gateway/model/families/stop-filter.js";
import { startSession, user } from "../../support/gateway.js";
import { bash } from "../../support/model.js";

test("however the text is cut, it ends before the stop sequence that is completed first", () => {
  const word = (minLength) => fc.string({ unit: fc.constantFrom("a", "b", "\n"), minLength, maxLength: 4 });
  fc.assert(
    fc.property(fc.array(word(0)), fc.array(word(1), { maxLength: 3 }), (pieces, stops) => {
      const whole = pieces.join("");
      const prefixes = Array.from({ length: whole.length + 1 }, (_, end) => whole.slice(0, end));
      const reached = prefixes.find((prefix) => stops.some((stop) => prefix.endsWith(stop)));
      const met = stops.find((stop) => reached?.endsWith(stop));

      const filter = new StopFilter(stops);
      const passed = pieces.map((piece) => filter.push(piece)).join("") + filter.flush();
      expect([passed, filter.matched]).toEqual(met ? [reached.slice(0, -met.length), met] : [whole, null]);
    }),
    { seed: 7, numRuns: 500 },
  );
});

test("a stop sequence inside a call, or in the format's own newlines, ends nothing", async () => {
  const { chat, script } = await startSession();
  script(`<think>\na\n\nb\n</think>\n\n${bash("echo END")}`);
  expect((await chat([user("Go.")], { stop: ["END", "\n\n"] })).tool_calls).toHaveLength(1);
});

test("tokens that came with the one that completed a stop sequence are left out, with a reason", async () => {
  const { chat, script, finish } = await startSession();
  const inOneEvent = (events) => {
    const choices = events.splice(0, events.length - 1).map((event) => event.choices[0]);
    const token_logprobs = choices.flatMap(({ logprobs }) => logprobs.token_logprobs);
    events.unshift({
      choices: [
        { token_ids: choices.flatMap((each) => each.token_ids), logprobs: { token_logprobs }, finish_reason: "stop" },
      ],
    });
  };
  script({ text: "ab;cd", tamper: inOneEvent });
  expect((await chat([user("Go.")], { stop: ";" })).content).toBe("ab");
  expect(await finish({ cutShort: true })).toMatchObject({
    rows: [{ response_mask: [1, 1, 1] }],
    excluded: [{ reason: "overrun", tokens: 3 }],
  });
});

test("an echo with the stop sequence put back continues its row", async () => {
  const { chat, script, finish } = await startSession();
  script("run </f> more");
  await chat([user("Go.")], { stop: "</f>" });
  await chat([user("Go."), { role: "assistant", content: "run </f>" }, user("ok")]);
  expect((await finish({ cutShort: true })).rows).toHaveLength(1);
});

test("text that only starts like a stop sequence is not lost", async () => {
  const { chat, script } = await startSession();
  script("The EN");
  expect((await chat([user("Go.")], { stop: "END" })).content).toBe("The EN");
});
