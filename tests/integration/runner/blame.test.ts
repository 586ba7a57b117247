import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { GatewayClient } from "../../../runner/gateways/client.js";
import { findCgroupParents } from "../../../runner/sandbox/kinds/local/cgroup.js";
import { afterASurvivedLimit, MEMORY_MB } from "../../external/sandboxes/blame.js";
import { commandLine, descendants } from "../../support/cli.js";
import { IS_ROOT } from "../../support/machine.js";
import { afterOneCall, localProvider, playOne, task } from "../../support/runner.js";

const supervisor = () =>
  descendants(process.pid).find((pid) => commandLine(pid).startsWith("/rollcage/bin/node /rollcage/sidecar.cjs super"));

describe.skipIf(!IS_ROOT || !(await findCgroupParents()))("in a local sandbox (it needs a cgroup)", () => {
  const prepare = async () => ({
    provider: await localProvider({ memoryMb: MEMORY_MB, maxProcesses: 128 }),
    image: null,
    lose: () => process.kill(supervisor(), "SIGKILL"),
  });
  afterASurvivedLimit(prepare, ["memory", "processes"]);

  test("an agent that dies of its memory limit scores 0, however slowly the gateway answers then", async () => {
    const { status } = GatewayClient.prototype;
    const slow = vi.spyOn(GatewayClient.prototype, "status").mockImplementation(async function (...args) {
      await sleep(4000);
      return status.apply(this, args);
    });
    onTestFinished(() => slow.mockRestore());
    const command = afterOneCall("touch done; exec tail /dev/zero");
    expect(await playOne(task(), { provider: (await prepare()).provider, command })).toMatchObject({ reward: 0 });
  });

  test("a grader that crashes because the agent's code exhausted the memory gives 0", async () => {
    const grader = async ({ sandbox, cancel }) => JSON.parse((await sandbox.run("sh work", { stop: cancel })).stdout);
    const command = afterOneCall("echo 'exec tail /dev/zero' > work");
    expect(await playOne(task(), { provider: (await prepare()).provider, grader, command })).toMatchObject({
      reward: 0,
      detail: "the agent exhausted its memory",
    });
  });
});
