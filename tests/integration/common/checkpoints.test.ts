import { existsSync, readFileSync, statSync } from "node:fs";
import { open } from "node:fs/promises";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import Database from "better-sqlite3";
import { afterEach, expect, onTestFinished, test, vi } from "vitest";
import { StoreDatabase } from "../../../common/database.js";
import { log } from "../../../common/log.js";
import { Thread } from "../../../common/thread.js";
import { scratch } from "../../support/scratch.js";

afterEach(() => void vi.restoreAllMocks());

const MB = 2 ** 20;
const writtenByThisThread = () => Number(readFileSync("/proc/thread-self/io", "utf8").match(/wchar: (\d+)/)[1]);

function startWriter() {
  const path = join(scratch(), "some.db");
  const db = new StoreDatabase(path, [{ format: 1, sql: "CREATE TABLE blobs (bytes BLOB)" }], "write");
  onTestFinished(() => db.close());
  const writer = {
    db,
    path,
    rows: 0,
    add(bytes) {
      db.sql("INSERT INTO blobs VALUES (zeroblob(?))").run(bytes);
      writer.rows++;
    },
    /** The log's header counts them. */
    async restarts() {
      const file = await open(`${path}-wal`);
      return (await file.read(Buffer.alloc(16), 0, 16, 0).finally(() => file.close())).buffer.readUInt32BE(12);
    },
    async addUntilRestart() {
      while ((await writer.restarts()) === 0) {
        writer.add(100);
        await sleep(1);
      }
    },
  };
  return writer;
}

test("under steady writes the log is begun again, and the writer's thread copies little of it", async () => {
  const writer = startWriter();
  const { db, path } = writer;
  writer.add(33 * MB);
  expect(statSync(path).size).toBeLessThan(MB);
  const [before, logged] = [writtenByThisThread(), statSync(`${path}-wal`).size];
  await writer.addUntilRestart();
  expect(statSync(path).size).toBeGreaterThan(33 * MB);
  expect(writtenByThisThread() - before - (statSync(`${path}-wal`).size - logged)).toBeLessThan(MB);
  // Without this lock, another program that closed the file would remove the log.
  expect(readFileSync("/proc/locks", "utf8")).toMatch(new RegExp(` ${process.pid} \\S+:${statSync(path).ino} `));

  db.close();
  await vi.waitFor(() => expect(existsSync(`${path}-wal`)).toBe(false), 10_000);
  const reader = new Database(path);
  expect(reader.prepare("SELECT count(*) FROM blobs").pluck().get()).toBe(writer.rows);
  expect(reader.pragma("integrity_check", { simple: true })).toBe("ok");
  reader.close();
});

test("the log is synced after 4 MB, though nobody asks", async () => {
  const handle = await open(process.execPath);
  await handle.close();
  const datasync = vi.spyOn(Object.getPrototypeOf(handle), "datasync");
  startWriter().add(4 * MB);
  await vi.waitFor(() => expect(datasync).toHaveBeenCalledOnce(), 10_000);
});

test("if the thread fails, that is told, and the writer empties the log itself", async () => {
  vi.spyOn(Thread.prototype, "ask").mockRejectedValue(new Error("no thread"));
  const alarm = vi.spyOn(log, "alarm").mockReturnValue();
  const writer = startWriter();
  writer.add(33 * MB);
  await writer.addUntilRestart();
  expect(alarm).toHaveBeenCalledExactlyOnceWith(expect.stringContaining("no thread"));
});
