// The thread that reads a shard's large results.
import { lowerThreadPriority } from "../../common/priority.js";
import { serveThread } from "../../common/thread.js";
import { copyHere } from "./copier.js";

lowerThreadPriority();
serveThread(copyHere, () => undefined);
