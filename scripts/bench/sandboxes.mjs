// Run by sandboxes.sh, beside Podman. Every side has the same root file system, and the result of the same setup.
import { execFileSync } from "node:child_process";
import { chmodSync, mkdtempSync, rmSync } from "node:fs";
import { availableParallelism, cpus, loadavg } from "node:os";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import Docker from "dockerode";
import { randomId } from "../../dist/common/digest.js";
import { taskSchema } from "../../dist/runner/loaders/task-schema.js";
import { SANDBOX } from "../../dist/runner/sandbox/kind.js";
import { docker as dockerKind } from "../../dist/runner/sandbox/kinds/docker/kind.js";
import { local as localKind } from "../../dist/runner/sandbox/kinds/local/kind.js";
import { OWNER_LABEL } from "../../dist/runner/sandbox/remote/backend.js";
import { logOf, Sandbox } from "../../dist/runner/sandbox/sandbox.js";
import { resolveConfig } from "../../dist/src/settings/resolve.js";

const SETUP = `set -e
tar -xzf /downloads/*.tar.gz --strip-components=1 --no-same-owner
python3 -m venv .venv
.venv/bin/pip install --quiet --no-index /downloads/*.whl
.venv/bin/pip install --quiet --no-index --no-build-isolation --editable .`;
const READY = "test -x .venv/bin/pytest";
const WORK = "echo >> src/flask/app.py && .venv/bin/pytest -q tests/test_basic.py";
const WORKDIR = "/workspace";
const IMAGE = "localhost/prepared";
const TARGETS = { time: 0.25, disk: 0.05 };

const [inputs, roundsText = "15"] = process.argv.slice(2);
const rounds = Number(roundsText);
if (!Number.isInteger(rounds) || rounds < 1) throw new Error("usage: npm run bench:sandboxes [-- ROUNDS]");

const never = new AbortController().signal;
const owner = randomId();
const podman = new Docker();
const bytesIn = (path) => Number.parseInt(execFileSync("du", ["-sB1", path], { encoding: "utf8" }), 10);
const sum = (values) => values.reduce((a, b) => a + b, 0);

async function timed(work) {
  const start = performance.now();
  const value = await work();
  return { ms: performance.now() - start, value };
}

function check(what, { exitCode, ...output }) {
  if (exitCode !== 0) throw new Error(`${what} exited with ${exitCode}: ${logOf(output)}`);
  return output.stdout;
}

async function writtenBy(filters) {
  const [{ SizeRw }] = await podman.listContainers({ size: true, filters });
  return SizeRw ?? 0;
}

/** A side's `start` gives `{sh, addedBytes, destroy}`. This one goes the way that an episode does. */
async function sideOf(kind, flags, fields, addedBytes) {
  const config = await resolveConfig({ ...SANDBOX, ...kind.settings }, undefined, flags);
  const task = taskSchema.parse({ id: "bench", prompt: "-", grader: { kind: "command", command: WORK }, ...fields });
  const sandboxes = await kind.prepare(config, { owner: () => owner, privatePaths: [], cancel: never });
  const provider = await sandboxes.open([task], undefined);
  async function start() {
    const sandbox = await Sandbox.create(provider, task);
    check("setup", await sandbox.setUp(task, never));
    const sh = async (script) => check(script, await sandbox.run(script, { stop: never }));
    return { sh, addedBytes: () => addedBytes(sh), destroy: () => sandbox.destroy() };
  }
  return { start, close: () => provider.close() };
}

/** The least that Podman can do: no sidecar, no limits, and no work folder to hand to another user. */
async function startBareContainer() {
  const HostConfig = { NetworkMode: "none" };
  const container = await podman.createContainer({ Image: IMAGE, Cmd: ["sleep", "600"], HostConfig });
  await container.start();
  async function sh(script) {
    const attached = { AttachStdout: true, AttachStderr: true };
    const exec = await container.exec({ Cmd: ["sh", "-c", script], WorkingDir: WORKDIR, ...attached });
    const stdout = await text(await exec.start({ hijack: true }));
    return check(script, { exitCode: (await exec.inspect()).ExitCode, stdout, stderr: "" });
  }
  async function destroy() {
    await container.kill();
    await container.remove({ force: true });
  }
  return { sh, addedBytes: () => writtenBy({ id: [container.id] }), destroy };
}

async function buildImage() {
  await text(await podman.importImage(join(inputs, "root.tar"), { repo: "localhost/root", tag: "latest" }));
  const container = await podman.createContainer({
    Image: "localhost/root",
    Cmd: ["bash", "-c", `mkdir -p ${WORKDIR} && cd ${WORKDIR} && ${SETUP}`],
    HostConfig: { NetworkMode: "none", Binds: [`${join(inputs, "downloads")}:/downloads:ro`] },
  });
  await container.start();
  if ((await container.wait()).StatusCode !== 0)
    throw new Error(`setup failed in Podman: ${await container.logs({ stdout: true, stderr: true })}`);
  await container.commit({ repo: IMAGE, tag: "latest" });
  await container.remove();
}

async function localSide(cache) {
  let cachedBytes = 0;
  // An episode's writes are in memory, and count as disk here.
  async function addedBytes(sh) {
    const lines = (await sh("stat -f -c '%b %f %S' . /tmp /dev/shm ~")).trim().split("\n");
    const used = lines.map((line) => line.split(" ").map(Number)).map(([all, free, size]) => (all - free) * size);
    return sum(used) + bytesIn(cache) - cachedBytes;
  }
  const flags = { mount: [`${join(inputs, "downloads")}:/downloads`], cache_setup: true };
  const side = await sideOf(localKind, flags, { image: join(inputs, "root.tar"), setup: SETUP }, addedBytes);
  const first = await side.start();
  const environmentBytes = Number.parseInt(await first.sh("du -sB1 ."), 10);
  await first.destroy();
  cachedBytes = bytesIn(cache);
  return { ...side, environmentBytes };
}

async function ready(side) {
  const episode = await side.start();
  await episode.sh(READY);
  return episode;
}

async function measure(sides) {
  const rows = Object.entries(sides).map(([name, side]) => ({ name, side, times: [] }));
  // This also warms each side up.
  for (const row of rows) {
    const episode = await ready(row.side);
    row.readyBytes = await episode.addedBytes();
    await episode.sh(WORK);
    row.workedBytes = await episode.addedBytes();
    await episode.destroy();
  }
  // In turn, and with another first each round, so that the machine's load falls on all alike.
  for (let round = 0; round < rounds; round++)
    for (const at of rows.keys()) {
      const row = rows[(round + at) % rows.length];
      const { ms, value: episode } = await timed(() => ready(row.side));
      row.times.push(ms);
      await episode.destroy();
    }
  return rows.map(({ times, ...row }) => {
    const sorted = times.toSorted((a, b) => a - b);
    const medianMs = (sorted[(rounds - 1) >> 1] + sorted[rounds >> 1]) / 2;
    return { ...row, medianMs, range: `${Math.round(sorted[0])} to ${Math.round(sorted.at(-1))}` };
  });
}

function report(rows, environmentBytes) {
  const mb = (bytes) => `${(bytes / 2 ** 20).toFixed(2)} MB`;
  const judged = (what, ratio, target) =>
    `${what}: ${(100 * ratio).toFixed(1)}% (target: at most ${100 * target}%, ${ratio <= target ? "met" : "missed"})`;
  const [local, ...others] = rows;
  return [
    "| Sandbox | Ready, median | Range, ms | Added when ready | After an edit and a test file |",
    "| --- | --- | --- | --- | --- |",
    ...rows.map(
      ({ name, medianMs, range, readyBytes, workedBytes }) =>
        `| ${name} | ${Math.round(medianMs)} ms | ${range} | ${mb(readyBytes)} | ${mb(workedBytes)} |`,
    ),
    "",
    `A full copy of the repository and its virtual environment: ${mb(environmentBytes)}`,
    ...others.map(({ name, medianMs }) => judged(`Time, against ${name}`, local.medianMs / medianMs, TARGETS.time)),
    judged("Disk when ready, against a full copy", local.readyBytes / environmentBytes, TARGETS.disk),
    judged("Disk after the tests, against a full copy", local.workedBytes / environmentBytes, TARGETS.disk),
  ].join("\n");
}

// Not a private temporary folder, since root's sandboxes run as another user.
const cache = mkdtempSync("/tmp/rollcage-bench-");
chmodSync(cache, 0o755);
process.env.ROLLCAGE_CACHE = cache;
const opened = [];
try {
  const image = await timed(buildImage);
  const ours = { label: [`${OWNER_LABEL}=${owner}`] };
  const contained = await sideOf(dockerKind, {}, { image: IMAGE }, () => writtenBy(ours));
  opened.push(contained);
  const { ms: cacheMs, value: local } = await timed(() => localSide(join(cache, "environments")));
  opened.push(local);
  const rows = await measure({ local, "docker on Podman": contained, "bare Podman": { start: startBareContainer } });
  console.log(report(rows, local.environmentBytes));
  console.log(
    `Built once: the cache in ${Math.round(cacheMs / 1000)} s, the image in ${Math.round(image.ms / 1000)} s`,
  );
  const machine = `${availableParallelism()} cores of ${cpus()[0]?.model}, load ${loadavg()[0].toFixed(1)}`;
  console.log(`${rounds} rounds, Podman ${(await podman.version()).Version}, ${machine}`);
} finally {
  for (const side of opened) await side.close();
  rmSync(cache, { recursive: true, force: true });
}
