import { expect, test } from "vitest";
import { openSession, startTestGateway, user } from "../../support/gateway.js";
import { bash } from "../../support/model.js";
import { startView } from "../../support/viewer.js";

const COMMAND = `grep "a\\|b" C:\\temp\n\techo 'ÉCOLE 日本 😀' 100%_done \x1b[31mred\u202eevil`;
const MIXED = JSON.stringify({ name: "bash", arguments: { command: 'say "twice"\nover', timeout: 5 } });

test("a phrase is found as the page shows it, as the model wrote it, and as a search box changes it", async () => {
  const gateway = await startTestGateway();
  gateway.script(`Look.\n${bash(COMMAND)}`, `<tool_call>\n${MIXED}\n</tool_call>`, "100 things done, axb");
  for (const task_id of ["text", "mixed", "other\x07"]) {
    const session = await openSession(gateway.url, { metadata: { task_id } });
    await session.chat([user("go")]);
    await session.finalize();
  }
  const { ask } = await startView([gateway.folder]);
  const tasksWith = async (query) => (await ask("episodes", query)).lines.map(({ task }) => task);

  for (const [said, tasks] of [
    [COMMAND, ["text"]],
    ['grep "a\\|b"', ["text"]],
    ['grep \\"a\\\\|b\\"', ["text"]],
    [" C:\\temp echo ", ["text"]],
    ["école 日本 😀", ["text"]],
    ["100%_done", ["text"]],
    ["\\x1b[31mred\\u{202e}evil", ["text"]],
    ["Look. bash command grep", ["text"]],
    ['say \\"twice\\"\\nover', ["mixed"]],
    ['say "twice" over', ["mixed"]],
    ["100%done", []],
    ["a_b", []],
    ["a.b", []],
    ["\\u{110000}", []],
    ["toolCalls", []],
  ])
    expect(await tasksWith({ said }), said).toEqual(tasks);
  expect(await tasksWith({ q: "OTHER\\x07" })).toEqual(["other\x07"]);
});
