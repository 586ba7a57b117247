import { spawn } from "node:child_process";
import { once } from "node:events";
import { chmodSync, readdirSync } from "node:fs";
import { join, resolve } from "node:path";
import { expect, test } from "vitest";
import { removeLocalLeftovers } from "../../../runner/sandbox/kinds/local/local.js";
import { commandLine, eventually } from "../../support/cli.js";
import { openSandbox } from "../../support/runner.js";
import { scratch } from "../../support/scratch.js";

test("fault 38: a sandbox whose runner was killed as it started is ended at the next start, and a live one is not", async () => {
  const { sh } = await openSandbox();
  // This bubblewrap starts only once its runner has died, and notes when its first half has ended.
  const folder = scratch({
    bwrap: '#!/bin/sh\nwhile kill -0 $PPID 2>/dev/null; do sleep 0.05; done\nbwrap "$@"\ntouch "$0.ended"\n',
  });
  const bwrap = join(folder, "bwrap");
  chmodSync(bwrap, 0o755);
  // The runtime puts the folder into the supervisor's arguments, by which its processes are found.
  const host = {
    bwrap,
    features: {},
    system: [],
    agentView: [],
    mountsView: [],
    runtime: { view: [], bwrap: [folder] },
  };
  const given = JSON.stringify([
    host,
    { diskMb: 1, memoryMb: 256, maxProcesses: 64 },
    null,
    { root: null, folders: [] },
  ]);
  const script = `(await import(${JSON.stringify(resolve("dist/runner/sandbox/kinds/local/launch.js"))})).launchOn(...${given});
    setTimeout(() => process.kill(process.pid, "SIGKILL"), 500);`;
  await once(spawn(process.execPath, ["--input-type=module", "--eval", script]), "exit");
  await eventually(() => expect(readdirSync(folder)).toContain("bwrap.ended"));

  const stuck = () => readdirSync("/proc").filter((pid) => commandLine(pid).includes(`["${folder}"`));
  await removeLocalLeftovers();
  await eventually(() => expect(stuck()).toEqual([]));
  expect((await sh("echo alive")).stdout).toBe("alive\n");
});
