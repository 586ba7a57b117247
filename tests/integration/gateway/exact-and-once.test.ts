import fc from "fast-check";
import { expect, test, vi } from "vitest";
import { gate } from "../../support/engine.js";
import { assistant, results, startTestGateway, system, user } from "../../support/gateway.js";
import { bash, textOf } from "../../support/model.js";

// Few texts, so that equal replies and equal histories are common.
const reply = fc.constantFrom(
  "ok",
  " ok\n",
  "<think>a</think>ok",
  "hello",
  bash("a"),
  `hi\n${bash("a")}\n${bash("b")}`,
  "<tool_call>{",
  { text: "<think>cut", finish: "length" },
);
const step = fc.record({
  from: fc.nat(),
  change: fc.constantFrom(
    "continue",
    "continue",
    "tidy",
    "resample",
    "edit reply",
    "drop reply",
    "edit history",
    "new root",
  ),
  transport: fc.constantFrom("plain", "plain", "stream", "drop and retry", "drop and leave", "engine fails once"),
  reply,
});

function nextRequest(history, change, unique) {
  const last = history.at(-1);
  const answer = (message) => (message.tool_calls ? results(message) : [user("more")]);
  const before = history.slice(0, -1);
  if (!last || change === "new root") return [system(`agent ${unique % 3}`), user("go")];
  if (change === "resample") return before;
  if (change === "drop reply") return [...before, user("try again")];
  if (change === "edit reply") return [...before, assistant(`edit ${unique}`), user("more")];
  if (change === "edit history")
    return [...history.with(unique % before.length, user(`summary ${unique}`)), ...answer(last)];
  const echo =
    change === "tidy"
      ? { role: "assistant", content: last.content?.trim(), tool_calls: last.tool_calls?.toReversed() }
      : last;
  return [...before, echo, ...answer(last)];
}

async function streamed(response) {
  const deltas = [...(await response.text()).matchAll(/^data: (\{.*)$/gm)].map(
    ([, data]) => JSON.parse(data).choices[0].delta,
  );
  const calls = deltas.flatMap((delta) => delta.tool_calls ?? []);
  return {
    ...assistant(deltas.map((delta) => delta.content ?? "").join("")),
    ...(calls.length > 0 && { tool_calls: calls }),
  };
}

test.each(["keep", "template"])(
  "exact and once hold over random forks, edits and retries (reasoning: %s)",
  async (reasoningHistory) => {
    const gateway = await startTestGateway({ settings: { reasoningHistory } });
    const { calls, script } = gateway;
    const until = (check) => vi.waitUntil(check, { interval: 1, timeout: 10_000 });

    const property = fc.asyncProperty(fc.array(step, { minLength: 1, maxLength: 14, size: "max" }), async (steps) => {
      calls.length = 0;
      const session = await gateway.session();
      const histories = [];
      const delivered = [];

      for (const [unique, { from, change, transport, reply: text }] of steps.entries()) {
        const plan = typeof text === "string" ? { text } : text;
        const messages = nextRequest(histories[from % histories.length] ?? [], change, unique);
        if (transport === "drop and leave") messages.push(user(`never retried ${unique}`));
        if (transport === "engine fails once") {
          script({ ...plan, tamper: (events) => events.splice(1) });
          expect((await session.request(messages)).status).toBe(502);
        }
        const index = calls.length;
        const held = gate();
        script({ ...plan, hold: held });
        if (transport.startsWith("drop")) {
          const client = new AbortController();
          const dropped = session.request(messages, { signal: client.signal }).catch(() => {});
          await until(() => calls.length > index);
          client.abort();
          await dropped;
          const { usage } = await session.status();
          held.open();
          await until(async () => (await session.status()).usage.turns > usage.turns);
          if (transport === "drop and leave") continue;
        }
        held.open();
        const message =
          transport === "stream"
            ? await streamed(await session.request(messages, { stream: true }))
            : await session.chat(messages);
        histories.push([...messages, message]);
        delivered.push(index);

        // The model must have been shown this request's own history, and not a neighbour's.
        const shown = [
          ...textOf(calls[index].prompt).matchAll(
            /<\|im_start\|>(?:user|system)\n(?!Tools|<result>)(.*?)<\|im_end\|>/gs,
          ),
        ];
        expect(shown.map(([, content]) => content)).toEqual(
          messages.filter(({ role }) => role === "user" || role === "system").map(({ content }) => content),
        );
      }

      const { trained, excluded, rows } = await session.finish();
      expect(trained).toEqual(delivered);
      expect(excluded).toHaveLength(calls.length - delivered.length);
      if (rows.length > 1) expect(rows.filter((row) => row.branch_reason === null).length).toBeLessThanOrEqual(1);
    });
    await fc.assert(property, { seed: 20_261_225, numRuns: 60 });
  },
);
