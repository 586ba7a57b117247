// The thread that compares a replay's long texts.
import { lowerThreadPriority } from "../../common/priority.js";
import { serveThread } from "../../common/thread.js";
import { compareCalls } from "./compare.js";

lowerThreadPriority();

serveThread<Parameters<typeof compareCalls>>(
  (calls) => ({ value: compareCalls(...calls) }),
  () => undefined,
);
