// A reader that waits between two episodes, as an export does for a full pipe.
import { join } from "node:path";
import Database from "better-sqlite3";
import { expect, onTestFinished, test } from "vitest";
import { StoreReader } from "../../../src/records/store-reader.js";
import { startTestGateway, user } from "../../support/gateway.js";
import { startRunner } from "../../support/stores.js";

function startReading(store) {
  const reader = new StoreReader(store);
  onTestFinished(() => reader.close());
  const episodes = reader.episodes();
  return { reader, episodes, first: episodes.next().value };
}

/** A snapshot would be in the way. */
function canEmptyLog(store, name) {
  const db = new Database(join(store, name), { timeout: 0 });
  const [{ busy }] = db.pragma("wal_checkpoint(TRUNCATE)");
  db.close();
  return busy === 0;
}

test("it holds no snapshot of the ledger, and gives the episodes as they were when it began", async () => {
  const gateway = await startTestGateway();
  const { store, ledger, play, begin } = startRunner(gateway.folder);
  for (const id of ["a-0", "b-0"]) await play(id, gateway);
  const regraded = await play("c-0", gateway);
  await play("c-1", gateway, { reward: null });
  const running = await begin("c-2", gateway);
  const { reader, episodes, first } = startReading(store);

  for (const reward of [0.5, 0])
    ledger.replaceGrade(regraded, { outcome: "completed", reward, detail: "again", log: "new" });
  await running.finish();
  for (const id of ["c-1", "c-3", "d-0"]) await play(id, gateway);
  expect(canEmptyLog(store, "ledger.db")).toBe(true);

  const facts = ({ header, outputs }) => [header.episode_id, header.attempt, header.reward, outputs().logs.grading];
  expect([facts(first), ...Array.from(episodes, facts)]).toEqual([
    ["a-0", 1, 1, undefined],
    ["b-0", 1, 1, undefined],
    ["c-0", 1, 1, undefined],
    ["c-1", 1, null, undefined],
  ]);
  expect(reader.unfinished).toBe(1);
  expect(Array.from(reader.episodes(), facts).slice(2, 4)).toEqual([
    ["c-0", 1, 0, "new"],
    ["c-1", 2, 1, undefined],
  ]);
});

test("it holds no snapshot of the sessions, and leaves out those that were open when it began", async () => {
  const gateway = await startTestGateway();
  const ended = [];
  for (let at = 0; at < 3; at++) ended.push((await (await gateway.session()).finalize()).session_id);
  const open = await gateway.session();
  const { reader, episodes, first } = startReading(gateway.folder);

  await open.chat([user("go")]);
  await open.finalize();
  await (await gateway.session()).finalize();
  expect(canEmptyLog(gateway.folder, "sessions.db")).toBe(true);
  expect([first, ...episodes].map(({ header }) => header.session_id)).toEqual(ended);
  expect(reader.unfinished).toBe(1);
});

test.each([1000, 2345])("a listing of %i rows has each once, in order", (count) => {
  const query = `WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ${count}) SELECT i FROM n ORDER BY -i`;
  expect([...startRunner().ledger.listing(query)].flat()).toEqual(Array.from({ length: count }, (_, at) => count - at));
});
