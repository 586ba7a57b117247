import { join } from "node:path";
import Database from "better-sqlite3";
import { expect, test } from "vitest";
import { SessionStore } from "../../../gateway/store/store.js";
import { auditRows } from "../../../gateway/tree/audit.js";
import { cli } from "../../support/cli.js";
import { startSession, user } from "../../support/gateway.js";
import { scratch } from "../../support/scratch.js";

async function twoTurns() {
  const gateway = await startSession();
  await gateway.chat([user("a"), await gateway.chat([user("a")]), user("b")]);
  return { ...gateway, rows: (await gateway.finish()).rows };
}

const seam = (row) => row.response_mask.indexOf(0);
const columns = (row) => [row.response_ids, row.response_mask, row.response_logprobs];

test.each([
  ["a changed prompt id", ([row]) => row.prompt_ids[3]++, "not a prompt that the engine was sent"],
  ["a lost seam token", ([row]) => columns(row).map((column) => column.splice(11, 1)), "not a prompt"],
  ["a changed last id", ([row]) => row.response_ids.push(row.response_ids.pop() + 1), "not what the engine returned"],
  ["a changed logprob", ([row]) => row.response_logprobs.splice(1, 1, -1), "not what the engine returned"],
  ["trained context", ([row]) => row.response_mask.splice(seam(row), 1, 1), "not a prompt"],
  ["a masked sampled token", ([row]) => row.response_mask.splice(1, 1, 0), "only partly trained"],
  ["a logprob on context", ([row]) => row.response_logprobs.splice(seam(row), 1, -1), "is context"],
  ["a short mask", ([row]) => row.response_mask.pop(), "differ in length"],
  ["a repeated row", (rows) => rows.push(rows[0]), "trained twice"],
  ["a lost row", (rows) => rows.pop(), "no row trains it"],
])("a fault in row building is caught: %s", async (_, spoil, problem) => {
  const { rows, store, session_id: id } = await twoTurns();
  spoil(rows);
  expect(auditRows(rows, store.turns(id)).problems[0]).toContain(problem);
});

test("the command passes a sound store, and fails one whose tree no longer gives the prompt that was sent", async () => {
  const { folder, close, session_id: id } = await twoTurns();
  expect(await cli(["audit", "--store", folder])).toMatchObject({
    code: 0,
    stdout: expect.stringContaining("1 rows, 22 trained tokens"),
  });
  await close();
  new Database(join(folder, "sessions.db"))
    .exec("UPDATE turns SET context_ids = substr(context_ids, 5) WHERE turn = 1")
    .close();
  expect(await cli(["audit", "--store", folder])).toMatchObject({
    code: 1,
    stdout: expect.stringContaining(`session ${id}: row 0`),
  });
});

test("a store has one writer, and one from a later release is refused", () => {
  const folder = scratch();
  const writer = new SessionStore(folder, "write");
  expect(() => new SessionStore(folder, "write")).toThrow("another rollcage process");
  writer.close();
  new Database(join(folder, "sessions.db")).exec("PRAGMA user_version = 99").close();
  for (const access of ["read", "write"]) expect(() => new SessionStore(folder, access)).toThrow("has format 99");
});
