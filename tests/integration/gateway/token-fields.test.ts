import { expect, test } from "vitest";
import { eventsOf, ok, post, results, startSession, user } from "../../support/gateway.js";
import { bash } from "../../support/model.js";

const spec = { token_fields: true };
const fieldsOf = ({ prompt, ids, logprobs }) => ({
  prompt_token_ids: prompt,
  generation_token_ids: ids,
  generation_log_probs: logprobs,
});

test("a chat message carries its whole prompt, ids and logprobs, and can be echoed with them", async () => {
  const { script, chat, request, calls, finish, status } = await startSession({ spec });
  script(bash("ls"), "Done.");
  // Its echoed ids are more than a body may hold.
  const messages = [user("x ".repeat(110_000))];
  const first = await chat(messages);
  const stream = await (await request([...messages, first, ...results(first)], { stream: true })).text();

  expect(JSON.stringify(first)).toContain(JSON.stringify(fieldsOf(calls[0])).slice(1));
  expect(JSON.stringify(eventsOf(stream).at(-1).choices[0].delta)).toBe(JSON.stringify(fieldsOf(calls[1])));
  expect([(await status()).warnings, (await finish()).rows.length]).toEqual([[], 1]);
});

test.each([
  ["<think>\nhm\n</think>\n\nyes", ["reasoning", "message"]],
  ["", ["message"]],
])("in a Responses reply, the last item alone carries them: %j", async (text, types) => {
  const { script, base_url, calls } = await startSession({ spec });
  script(text);
  const { output } = await ok(post(`${base_url}/responses`, { input: "go" }));
  expect(output.map(({ type }) => type)).toEqual(types);
  expect(output.filter((item) => "prompt_token_ids" in item)).toEqual([output.at(-1)]);
  expect(output.at(-1)).toMatchObject(fieldsOf(calls[0]));
});

test("a session that did not ask gets none", async () => {
  const { chat } = await startSession();
  expect(Object.keys(await chat([user("go")]))).toEqual(["role", "content", "refusal"]);
});
