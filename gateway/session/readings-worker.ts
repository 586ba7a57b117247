// The thread that reads large sessions.
import { workerData } from "node:worker_threads";
import { lowerThreadPriority } from "../../common/priority.js";
import { serveThread } from "../../common/thread.js";
import { SessionStore } from "../store/store.js";
import { type Reading, read } from "./readings.js";

lowerThreadPriority();
const store = new SessionStore(workerData, "read");

serveThread<Reading>(
  // On one snapshot, since an open session gains turns.
  (reading) => store.atomically(() => read(store, reading)),
  () => store.close(),
);
