// The thread that copies a database's log into its file.
import { workerData } from "node:worker_threads";
import Database from "better-sqlite3";
import { checkpoint, type LogState } from "./checkpoints.js";
import { lowerThreadPriority } from "./priority.js";
import { serveThread, type WithValue } from "./thread.js";

lowerThreadPriority();

serveThread(
  (): WithValue<LogState> => {
    // Not kept open, so that the writer is the last to close, and removes the log.
    const db = new Database(workerData, { fileMustExist: true });
    try {
      return { value: checkpoint(db, "PASSIVE") };
    } finally {
      db.close();
    }
  },
  () => undefined,
);
