import { readFileSync } from "node:fs";
import { join } from "node:path";
import Database from "better-sqlite3";
import { expect, onTestFinished, test } from "vitest";
import { StoreDatabase } from "../../../common/database.js";
import { SessionStore } from "../../../gateway/store/store.js";
import { Ledger } from "../../../runner/ledger/ledger.js";
import { MIGRATIONS } from "../../../runner/ledger/schema.js";
import { LedgerFile } from "../../../src/records/ledger-file.js";
import { scratch } from "../../support/scratch.js";

const GRADER = "5f85a5e313dcc8ced826d8fcb01ffe74";

function own(file) {
  onTestFinished(() => file.close());
  return file;
}

function releasedLedger(more = "") {
  const folder = scratch();
  const dump = readFileSync("tests/fixtures/release-store/ledger.sql", "utf8");
  new Database(join(folder, "ledger.db")).exec(`PRAGMA journal_mode = WAL; BEGIN; ${dump}; ${more}; COMMIT`).close();
  return folder;
}

test("a ledger of format 6 is read as it is, and its upgrade keeps receipts and graders", () => {
  const folder = releasedLedger(
    `${MIGRATIONS[1].sql}; INSERT INTO receipts VALUES ('g', '[0]'); PRAGMA user_version = 6`,
  );
  expect(own(new LedgerFile(folder, "read")).headsOf("g-0")).toMatchObject([{ grader: GRADER }]);
  const writer = own(new LedgerFile(folder, "write"));
  expect(writer.headsOf("g-0")).toMatchObject([{ grader: GRADER }]);
  expect(writer.groups().record("g").receipt).toEqual([0]);
});

test("a reader goes on when a writer upgrades the file under it, even in the midst of a listing", () => {
  const folder = releasedLedger();
  const reader = own(new LedgerFile(folder, "read"));
  const graderOf = (id) => reader.headsOf(id)[0].grader;
  let writer: Ledger;
  for (const [, id] of reader.episodeIds()) {
    writer ??= own(new Ledger(folder, "write"));
    expect(graderOf(id)).toMatch(/^\w{32}$/);
  }
  expect(graderOf("g-0")).toBe(GRADER);
  writer.replaceGrade(
    { episodeId: "g-0", attempt: 1 },
    { outcome: "completed", reward: 0, detail: "", log: "" },
    "new",
  );
  expect(graderOf("g-0")).toBe("new");
});

test.each([5, 6, 7])("a ledger of format %i has no checks of logprobs, until a writer adds one", (format) => {
  const steps = MIGRATIONS.filter((step) => step.format > 5 && step.format <= format).map(({ sql }) => sql);
  const folder = releasedLedger([...steps, `PRAGMA user_version = ${format}`].join(";"));
  const reader = own(new LedgerFile(folder, "read"));
  expect(reader.logprobChecks.all()).toEqual([]);
  own(new LedgerFile(folder, "write")).logprobChecks.add("c", "g-0", { version: 3, parts: [], fault: null });
  expect(reader.logprobChecks.all()).toMatchObject([{ version: 3 }]);
});

test("an upgrade that is cut short leaves the old format whole", () => {
  const folder = releasedLedger();
  const failing = [...MIGRATIONS, { format: 99, sql: "SELECT cut_short()" }];
  expect(() => new StoreDatabase(join(folder, "ledger.db"), failing, "write")).toThrow("cut_short");
  const reader = own(new LedgerFile(folder, "read"));
  expect(reader.sql("PRAGMA user_version").pluck().get()).toBe(5);
  expect(reader.headsOf("g-0")).toMatchObject([{ grader: GRADER }]);
});

test.each([
  ["sessions.db", 2, SessionStore],
  ["ledger.db", 4, Ledger],
])("%s of format %i, which no release wrote, is refused", (name, format, Store) => {
  const folder = scratch();
  new Database(join(folder, name)).exec(`PRAGMA user_version = ${format}`).close();
  for (const access of ["read", "write"])
    expect(() => new Store(folder, access)).toThrow(`has format ${format}, from before the first release`);
});

test("a file that a writer has not yet set up is named as such, and the next writer takes it", () => {
  const folder = scratch({ "ledger.db": "" });
  expect(() => new Ledger(folder, "read")).toThrow("is still empty");
  own(new Ledger(folder, "write"));
  expect(own(new LedgerFile(folder, "read")).runs()).toEqual([]);
});
