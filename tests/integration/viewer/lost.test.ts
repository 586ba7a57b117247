// Real processes, which are killed while an episode waits for the model.
import { expect, test } from "vitest";
import { Ledger } from "../../../runner/ledger/ledger.js";
import { cli, eventually, startCli } from "../../support/cli.js";
import { admin } from "../../support/gateway.js";
import { startService } from "../../support/rollouts.js";
import { copyOf } from "../../support/stores.js";
import { heldPolicy, startHeldRun, startView, viewerAt } from "../../support/viewer.js";

const outcomesIn = async ({ ask }, query) => (await ask("episodes", query)).lines.map(({ outcome }) => outcome);
const shows = (viewer, outcomes, query) =>
  eventually(async () => expect(await outcomesIn(viewer, query)).toEqual(outcomes));

test("a stopped run's episode is running, and a killed run's is lost, also for report and the search", async () => {
  const { child, ended, store } = await startHeldRun();
  const viewer = await startView([store]);
  child.kill("SIGSTOP");
  try {
    expect(await outcomesIn(viewer)).toEqual(["running"]);
    // A copy has no runner, but its original has.
    expect(await outcomesIn(await startView([copyOf(store), store]))).toEqual(["running"]);
  } finally {
    child.kill("SIGKILL");
  }
  await ended;

  await shows(viewer, ["runner_lost"], { said: "touch done" });
  expect((await viewer.ask("runs")).runs[0].health).toMatchObject({ running: 0, failures: { runner_lost: 1 } });
  const { figures } = JSON.parse((await cli(["report", "--store", store, "--json"])).stdout);
  expect(figures).toMatchObject({ running: 0, failures: { runner_lost: 1 } });
});

test("a runner whose lease runs out loses its episode, and so does a killed service", async () => {
  const { policy, isReached } = heldPolicy();
  const service = await startService(["--remote-runners", "--runner-lease", "2", "--retries", "0"], policy);
  const join = () =>
    startCli(["runner", "--service", service.url, "--tasks", service.tasksPath], { cwd: service.folder });
  const own = viewerAt(service.url, admin);
  const first = join();
  await service.submit("g", { n: 1 });
  await isReached(1);
  await shows(own, ["running"]);
  // The service has looked at its own lock, which must not have released it.
  expect(() => new Ledger(service.store, "write")).toThrow("another rollcage process is writing");

  first.child.kill("SIGKILL");
  await shows(own, ["runner_lost"], { outcome: "runner_lost" });
  const second = join();
  await isReached(2);
  const viewer = await startView([service.store]);
  await shows(viewer, ["running"]);
  await service.stop("SIGKILL");
  second.child.kill("SIGKILL");
  await shows(viewer, ["runner_lost"]);
});
