// The thread for the checks that take too long for the gateway's own.
import { workerData } from "node:worker_threads";
import { serveThread } from "../../../common/thread.js";
import { type Question, verdictWithin } from "./validate.js";

serveThread<Question>(
  (question) => ({ json: new TextEncoder().encode(JSON.stringify(verdictWithin(workerData, question))) }),
  () => undefined,
);
