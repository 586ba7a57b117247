// No power is cut here. These check that an answer waits for the log's sync, and that it is the real log which is synced.
import { readlinkSync, realpathSync } from "node:fs";
import { open } from "node:fs/promises";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { Ledger } from "../../../runner/ledger/ledger.js";
import { NO_RULES } from "../../../runner/loaders/load.js";
import { querySchema, submissionSchema } from "../../../src/rollouts/api.js";
import { RolloutService } from "../../../src/rollouts/service.js";
import { admin, post, startSession } from "../../support/gateway.js";
import { never, task } from "../../support/runner.js";
import { scratch } from "../../support/scratch.js";

/** From now on each sync fails, with the name of its file. */
async function failSyncs() {
  const handle = await open(process.execPath);
  await handle.close();
  const spy = vi.spyOn(Object.getPrototypeOf(handle), "datasync").mockImplementation(async function () {
    throw new Error(`no sync of ${readlinkSync(`/proc/self/fd/${this.fd}`)}`);
  });
  onTestFinished(() => spy.mockRestore());
}

test("finalize, pause and resume succeed only once the sessions' log is on the disk", async () => {
  const { url, root, folder } = await startSession();
  await failSyncs();
  for (const route of [`${root}/finalize`, `${url}/weights/pause`, `${url}/weights/resume`]) {
    const { error } = await (await post(route, { version: 1 }, admin)).json();
    expect(error.message).toBe(`no sync of ${join(realpathSync(folder), "sessions.db-wal")}`);
  }
});

test("a submission, its repeat, a delivery and a group's closing succeed only once the ledger's log is on the disk", async () => {
  const store = scratch();
  const ledger = new Ledger(store, "write");
  onTestFinished(() => ledger.close());
  const service = new RolloutService({
    ledger,
    retries: 0,
    gateways: { countUpdates: async () => 0 },
    scheduler: { run: async () => undefined, missing: () => [] },
    groups: ledger.groups(),
    draining: never,
    info: { max_pending: 1 },
    learner: "",
    defaults: {
      tasks: new Map(),
      n: 1,
      checkTask: () => null,
      rules: NO_RULES,
      sampling: { train: {} },
      limits: {},
      maxStaleness: null,
    },
    openRun: () => "run",
    store,
    onError: expect.fail,
  });
  onTestFinished(() => service.close());
  await failSyncs();
  const submit = () => service.submit(submissionSchema.parse({ id: "g", task: task() }), never);
  const receive = () => service.receive(querySchema.parse({ wait_s: 60 }), "application/json", never);
  for (const call of [submit, submit, receive, () => service.cancel(["g"]), () => service.acknowledge(["g"])])
    await expect(call()).rejects.toThrow(/no sync of .*ledger\.db-wal$/);
});
