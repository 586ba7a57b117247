import { join } from "node:path";
import Database from "better-sqlite3";
import { describe, expect, onTestFinished, test } from "vitest";
import { eventually, exported } from "../../support/cli.js";
import { gate } from "../../support/engine.js";
import { openSession, user } from "../../support/gateway.js";
import { bash } from "../../support/model.js";
import { startService } from "../../support/rollouts.js";

const change = (store, file, sql) => new Database(join(store, file)).exec(`PRAGMA foreign_keys = OFF; ${sql}`).close();
const each = ({ episodes }, field) => episodes.map((episode) => episode[field]);

describe("a group that cannot be given", () => {
  const ofBad = "settings ->> '$.metadata.episode_id' = 'bad-1'";
  /** JSON spells each of these bytes with six. */
  const longDetail = (millions) => `detail = replace(hex(zeroblob(${millions * 500_000})), '0', char(1))`;

  test.each([
    ["lacks a session", "sessions.db", `DELETE FROM sessions WHERE ${ofBad}`, "bad-1 cannot be read: its session"],
    ["lacks an attempt", "ledger.db", "DELETE FROM attempts WHERE episode_id = 'bad-0'", "not in the ledger"],
    ["is past 512 MiB", "ledger.db", `UPDATE attempts SET ${longDetail(45)} WHERE group_id = 'bad'`, "past 500 MiB"],
  ])("since it %s says so, and blocks no other", { timeout: 300_000 }, async (_, file, sql, cause) => {
    const { submit, receive, acknowledge, counts, store, printed } = await startService();
    for (const id of ["bad", "good"]) {
      await submit(id, { n: id === "bad" ? 2 : 1 });
      await eventually(async () => expect((await counts()).running).toBe(0));
    }
    change(store, file, sql);
    const [bad, good] = (await receive()).groups;
    expect(good).toMatchObject({ id: "good", error: null, episodes: [{ advantage: 0, trajectories: [{}] }] });
    const untrained = { advantage: null, trajectories: [], delivered_tokens: 0 };
    expect(bad).toMatchObject({
      error: expect.stringContaining(cause),
      baseline: null,
      episodes: [untrained, untrained],
    });
    expect(each(bad, "excluded").flat()).toContainEqual({ reason: "undelivered", tokens: good.sampled_tokens });
    await eventually(() => expect(printed.stderr).toContain(`The group bad is given with no rows: ${bad.error}`));
    await acknowledge("bad", "good");
    expect((await receive({ wait_s: 0 })).groups).toEqual([]);
  });
});

describe("while a group of four million tokens is packed", () => {
  /** Resolves once the groups before it are done, which shows when the stale one is run again. */
  async function startPacking() {
    const service = await startService();
    for (const id of ["small", "stale", "large"]) {
      await service.submit(id, { n: id === "large" ? 2 : 1, max_staleness: id === "stale" ? 0 : 1 });
      await eventually(async () => expect((await service.counts()).running).toBe(0));
    }
    const large = "SELECT id FROM sessions WHERE settings ->> '$.metadata.episode_id' LIKE 'large-%'";
    const grow = `UPDATE turns SET context_ids = randomblob(8e6) WHERE turn = 1 AND session_id IN (${large})`;
    change(service.store, "sessions.db", grow);
    await service.resume(1);
    const session = await openSession(service.url);
    await session.chat([user("before")]);
    const ledger = new Database(join(service.store, "ledger.db"), { readonly: true });
    onTestFinished(() => void ledger.close());
    const idsWith = (condition) => ledger.prepare(`SELECT id FROM groups WHERE ${condition}`).pluck().all();
    const delivery = service.receive();
    await eventually(() => expect(idsWith("reruns = 1")).toEqual(["stale"]));
    return { ...service, session, delivery, received: () => idsWith("received_round IS NOT NULL") };
  }

  test("a model call is served, and no group counts as received yet", async () => {
    const { session, received, delivery } = await startPacking();
    await session.chat([user("meanwhile")]);
    expect(received()).toEqual([]);
    const [, { episodes }] = (await delivery).groups;
    expect(episodes.map(({ trajectories }) => trajectories[0].response_ids.length > 2e6)).toEqual([true, true]);
  });

  test.each([
    ["large", "small"],
    ["small", "large"],
  ])("a cancellation keeps the %s one from being given", async (cancelled, other) => {
    const { cancel, received, delivery } = await startPacking();
    await cancel(cancelled);
    expect((await delivery).groups.map(({ id }) => id)).toEqual([other]);
    expect(received()).toEqual([other]);
  });
});

test("a stale group that two trainers ask for at once is run again once, and both get the same", async () => {
  const { submit, wait, counts, resume } = await startService(["--max-staleness", "0"]);
  await submit("g");
  await eventually(async () => expect((await counts()).running).toBe(0));
  await resume(1);
  const [first, second] = await Promise.all([wait("g"), wait("g")]);
  expect(first).toMatchObject({ reruns: 1, episodes: [{ attempt: 2, staleness: 0 }] });
  expect(second).toEqual(first);
});

describe("a group that is received again", () => {
  const TO_FORMAT_5 = `DROP TRIGGER group_added; DROP TRIGGER group_deleted; DROP TRIGGER group_changed;
    DROP TABLE group_counts; DROP INDEX groups_to_run; DROP INDEX groups_to_receive; DROP INDEX groups_by_draw;
    DROP INDEX open_attempts; ALTER TABLE groups DROP COLUMN is_taken; ALTER TABLE groups DROP COLUMN draw_id;
    CREATE TABLE graders AS SELECT episode_id, attempt, grader_digest AS digest FROM attempts;
    ALTER TABLE attempts DROP COLUMN grader_digest; ALTER TABLE groups DROP COLUMN receipt;
    DROP TABLE logprob_checks; DROP TABLE attempt_origins; DROP TABLE outside_attempts;
    DROP TABLE draws; DROP TABLE drawn_groups; DROP TABLE task_rewards;
    DROP TABLE task_metadata; DROP TABLE evaluated_tasks; DROP TABLE blobs; DROP TABLE output_blobs; PRAGMA user_version = 5`;
  const withoutAge = (group) => ({ ...group, episodes: group.episodes.map(({ staleness: _, ...rest }) => rest) });

  test.each(["this format", "format 5"])("from a ledger of %s is as it was, and so is its export", async (format) => {
    const first = await startService(["--max-staleness", "0"]);
    await first.submit("g");
    const received = await first.wait("g");
    const before = await exported(first.store);
    await first.resume(1);
    await first.stop("SIGKILL");
    if (format === "format 5") {
      change(first.store, "ledger.db", TO_FORMAT_5);
      expect(await exported(first.store)).toEqual(before);
    }
    const again = await (await first.start()).wait("g");
    expect(await exported(first.store)).toEqual(before);
    expect([withoutAge(again), each(again, "staleness")]).toEqual([withoutAge(received), [1]]);
  });

  test("keeps its baseline, and leaves out the episodes that were stale then", async () => {
    const flags = ["--concurrency", "1", "--setup-concurrency", "1", "--retries", "0"];
    const { submit, wait, pause, resume, engine } = await startService(flags);
    engine.script(bash("true"), { text: "Done.", hold: gate() });
    await submit("g", { n: 2, max_staleness: 0 });
    await eventually(() => expect(engine.calls).toHaveLength(2));
    await pause();
    await resume(1);
    const received = await wait("g");
    expect(each(received, "advantage")).toEqual([null, 0]);
    await resume(2);
    expect(withoutAge(await wait("g"))).toEqual(withoutAge(received));
  });

  test("under another name has no rows and keeps its export, while one that nobody has had is run again", async () => {
    const { submit, wait, counts, stop, start, store } = await startService();
    await submit("received");
    await wait("received");
    await submit("waiting");
    await eventually(async () => expect((await counts()).running).toBe(0));
    const [before] = await exported(store);
    await stop("SIGKILL");
    const next = await start(["--name", "other"]);
    expect(await next.wait("waiting")).toMatchObject({ error: null, reruns: 1 });
    expect(await next.wait("received")).toMatchObject({ reruns: 0, delivered_tokens: 0, error: expect.any(String) });
    expect((await exported(store))[0]).toEqual(before);
  });
});
