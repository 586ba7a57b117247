// The thread that derives a large session's rows.
import { workerData } from "node:worker_threads";
import { lowerThreadPriority } from "../../common/priority.js";
import { serveThread } from "../../common/thread.js";
import { SessionStore } from "../store/store.js";
import { encodeResult, type ResultRequest } from "./results.js";

lowerThreadPriority();
const store = new SessionStore(workerData, "read");

serveThread<ResultRequest>(
  (request) => encodeResult(store, request),
  () => store.close(),
);
