import { randomBytes } from "node:crypto";
import { chmodSync, existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { findCgroupParents } from "../../../runner/sandbox/kinds/local/cgroup.js";
import { Sandbox } from "../../../runner/sandbox/sandbox.js";
import { descendants } from "../../support/cli.js";
import { localProvider, never, openSandbox } from "../../support/runner.js";
import { scratch } from "../../support/scratch.js";

test("a command gets its exit status, both outputs, and real standard streams", async () => {
  const { sh } = await openSandbox();
  expect(await sh("cat /dev/stdin > /dev/stdout; echo oops > /dev/stderr; exit 7", { stdin: "é\n" })).toEqual({
    exitCode: 7,
    stdout: "é\n",
    stderr: "oops\n",
    stopped: false,
  });
  expect((await sh("kill -9 $$")).exitCode).toBe(137);
});

test("large input and a large script arrive whole, and large output keeps its end", async () => {
  const { sh } = await openSandbox();
  const stdin = randomBytes(10_000_000).toString("hex");
  expect((await sh(`# ${"x".repeat(500_000)}\nwc -c; head -c 8 /dev/stdin`, { stdin })).stdout).toBe(
    `20000000\n${stdin.slice(0, 8)}`,
  );
  const { stdout } = await sh("yes | head -c 50000000; echo last");
  expect(stdout).toMatch(/^\[\d+ earlier bytes were cut\]\n/);
  expect([stdout.length < 1_100_000, stdout.endsWith("y\nlast\n")]).toEqual([true, true]);
});

test("awkward paths are data, never shell text", async () => {
  const workdir = '/my work/it\'s $(touch x) "here"';
  const { sandbox, sh } = await openSandbox({ workdir });
  const files = { "a b/-rf; $(touch pwned)`id`.txt": "one", "-n\nnew line": "two", "run.sh": "#!/bin/sh\necho three" };
  expect((await sandbox.writeFiles(files, never)).exitCode).toBe(0);
  const { stdout } = await sh("pwd; cat a\\ b/* ./-n*; ./run.sh; find . -type f -printf x");
  expect(stdout).toBe(`${workdir}\nonetwothree\nxxx`);
});

test("stopping a command ends all that it started, and spares a service", async () => {
  const { sh } = await openSandbox();
  const loop = (file) =>
    `(setsid bash -c 'trap "" TERM HUP; while :; do echo >> ${file}; sleep 0.01; done' &); until [ -e ${file} ]; do sleep 0.01; done`;
  await sh(loop("service"), { keepBackground: true });
  await sh(loop("stray"));
  const stop = new AbortController();
  const stopped = sh(`${loop("stuck")}; sleep 600`, { stop: stop.signal });
  await sh("until [ -e stuck ]; do sleep 0.01; done");
  stop.abort();
  expect((await stopped).stopped).toBe(true);
  expect((await sh("rm service stray stuck; until [ -e service ]; do sleep 0.01; done; sleep 0.3; ls")).stdout).toBe(
    "service\n",
  );
});

test("a command that had already ended is not called stopped, however late the host is", async () => {
  const { sh } = await openSandbox();
  const stop = new AbortController();
  const running = sh("touch started; until [ -e go ]; do sleep 0.01; done; sleep 0.2", { stop: stop.signal });
  await sh("until [ -e started ]; do sleep 0.01; done; touch go");
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 2000);
  stop.abort();
  expect(await running).toMatchObject({ exitCode: 0, stopped: false });
});

test("a sandbox that dies during an upload is reported as lost, and can be destroyed", async () => {
  const { sandbox, sh } = await openSandbox();
  const supervisor = descendants(process.pid).at(-1);
  process.kill(supervisor, "SIGSTOP");
  const upload = Promise.all([1, 2, 3, 4, 5].map(() => sh("true", { stdin: "x".repeat(5_000_000) })));
  await new Promise(setImmediate);
  process.kill(supervisor, "SIGKILL");
  await expect(upload).rejects.toMatchObject({ outcome: "sandbox_lost" });
  await sandbox.destroy();
});

test("a sandbox that cannot start gives bubblewrap's own reason, every time", async () => {
  const provider = await localProvider();
  for (let round = 0; round < 20; round++)
    await expect(Sandbox.create(provider, { workdir: "/usr/no/such", image: null })).rejects.toThrow(
      "Read-only file system",
    );
});

test.each([0o700, 0o755])("a mount is read-only, and hides the private paths inside it (mode %d)", async (mode) => {
  const source = scratch({ "agent.sh": "visible", "tasks.jsonl": "secret", "store/admin.key": "secret" });
  chmodSync(source, mode);
  const privatePaths = [join(source, "tasks.jsonl"), join(source, "store")];
  const { sh } = await openSandbox({ mounts: [{ source, target: "/opt/mine" }], privatePaths });
  expect((await sh("cd /opt/mine; cat agent.sh tasks.jsonl store/*; touch new || echo ' read-only'")).stdout).toBe(
    "visible read-only\n",
  );
});

test("destroying a sandbox, even one that is still starting, leaves no process and no cgroup", async () => {
  const provider = await localProvider();
  for (let round = 0; round < 20; round++)
    await (await provider.start({ workdir: "/workspace", image: null })).destroy();
  expect(descendants(process.pid)).toEqual([]);
  const parent = (await findCgroupParents())?.memory;
  const groups = parent && existsSync(parent) ? readdirSync(parent) : [];
  expect(groups.filter((name) => name.startsWith("rollcage-") && name.includes(`-${process.pid}-`))).toEqual([]);
});
