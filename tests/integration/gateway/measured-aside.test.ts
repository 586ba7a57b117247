// A huge call is measured on another thread. A gateway with no such thread is the reference.
import { expect, onTestFinished, test, vi } from "vitest";
import { Thread } from "../../../common/thread.js";
import { TurnTree } from "../../../gateway/tree/tree.js";
import { post, results, startSession, user } from "../../support/gateway.js";
import { bash } from "../../support/model.js";

const HUGE = "a b\n".repeat(270_000);

function spyOn(holder, name) {
  const spy = vi.spyOn(holder, name);
  onTestFinished(() => spy.mockRestore());
  return spy;
}

/** All that follows from a huge result after a reply whose delivery was not noted. */
async function outcomeWith(options) {
  const reports = [];
  const gateway = await startSession({
    policy: () => bash("ls"),
    onCall: ({ result }) => reports.push(result),
    ...options,
  });
  vi.spyOn(gateway.store, "setDelivery").mockImplementationOnce(() => {
    throw new Error("database or disk is full");
  });
  const reply = await gateway.chat([user("Go.")]);
  const place = spyOn(TurnTree.prototype, "place").mockClear();
  const answers = [
    await gateway.request([user("Go."), reply, ...results(reply, HUGE)], { stream: true }),
    await post(`${gateway.base_url}/messages`, { model: "m", max_tokens: 9, messages: [user(HUGE)] }),
    await post(`${gateway.base_url}/messages/count_tokens`, { model: "m", messages: [user(HUGE)] }),
  ];
  const read = async (answer) => [answer.status, answer.headers.get("x-rollcage-error"), await answer.json()];
  const seen = { answers: await Promise.all(answers.map(read)), reports, warnings: (await gateway.status()).warnings };
  return { placedHere: place.mock.calls.length, seen: { ...seen, trained: (await gateway.finish()).trained } };
}

test("one that cannot fit gets the same answer, leaves the same record, and is not read on this thread", async () => {
  const [plain, aside] = [await outcomeWith({ measureAside: undefined }), await outcomeWith({})];
  expect(aside.seen).toEqual(plain.seen);
  expect([plain.placedHere, aside.placedHere, aside.seen.trained]).toEqual([3, 0, [0]]);
  expect(aside.seen.answers.map(([status]) => status)).toEqual([400, 400, 200]);
});

test("one that fits is sampled, and its session's next ones are not measured first", async () => {
  const gateway = await startSession();
  const asked = spyOn(Thread.prototype, "ask");
  for (const copies of [1, 2]) await gateway.chat([user(`Go ${copies}.`)], { ignored: HUGE.repeat(copies) });
  expect([asked.mock.settledResults.length, asked.mock.settledResults[0].value.value.tokens]).toEqual([
    1,
    gateway.calls[0].prompt.length,
  ]);
});

test("if the thread gives no answer, the call is read here", async () => {
  const gateway = await startSession({ measureAside: async () => null });
  expect((await (await gateway.request([user(HUGE)])).json()).error.code).toBe("context_length_exceeded");
});
