// The thread that works out the health figures of a trainer's groups. It reads only those, however large the store is.
import { workerData } from "node:worker_threads";
import { ApiError } from "../../common/http/errors.js";
import { lowerThreadPriority } from "../../common/priority.js";
import { serveThread } from "../../common/thread.js";
import { summarise } from "../records/episode-index.js";
import { Stores } from "../records/stores.js";
import { flatFigures } from "./flat.js";
import { figuresOf } from "./report.js";

lowerThreadPriority();
const stores = new Stores([workerData]);

serveThread<readonly string[]>(
  (ids) => {
    stores.openNewFiles();
    // Without what their draws dropped, the reward would be that of the groups which were picked for their rewards.
    const dropped = stores.ledgers.get(workerData)?.draws.droppedBeside(ids) ?? [];
    const summaries = summarise(stores, stores.inGroups([...ids, ...dropped]));
    if (summaries.length === 0) throw new ApiError("not_found", "this server has run none of these groups");
    return { value: flatFigures(figuresOf(summaries)) };
  },
  () => stores.close(),
);
