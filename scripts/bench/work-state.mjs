// What the work folder's state costs: at a call, in a copy of BENCH_REPOSITORY or else of this one, and in an episode.
import { resolve } from "node:path";
import { createLocalProvider } from "../../dist/runner/sandbox/kinds/local/local.js";
import { logOf, Sandbox } from "../../dist/runner/sandbox/sandbox.js";
import { watchWorkFolders } from "../../dist/runner/sandbox/work-state.js";
import { withRig } from "./episodes/rig.mjs";
import { percentile, printTable } from "./support/report.mjs";

const ROUNDS = 20;
const stop = new AbortController().signal;

async function msOf(work) {
  const start = performance.now();
  await work();
  return performance.now() - start;
}

async function atACall(provider) {
  const sandbox = await Sandbox.create(provider, { workdir: "/workspace", image: null });
  async function sh(script) {
    const result = await sandbox.run(script, { stop });
    if (result.exitCode !== 0) throw new Error(logOf(result));
    return result.stdout.trim();
  }
  const read = async () =>
    (await sandbox.link.control("GET", "/state")).digest ?? Promise.reject(new Error("a look gave no state"));
  try {
    await sh(`tar -C /source --anchored --exclude ./.git --exclude ./node_modules --exclude ./.venv -c . | tar -x
      git init -q && git add . && git -c user.name=a -c user.email=a@example.com commit -qm start`);
    const entries = await sh("find . -name .git -prune -o -print | wc -l");
    const times = { first: [], unchanged: [], edited: [], git: [] };
    for (let round = 0; round < ROUNDS; round++) {
      times.first.push(await msOf(() => watchWorkFolders(sandbox, [])));
      times.unchanged.push(await msOf(read));
      await sh("git ls-files -z | head -zn 10 | xargs -0 sed -i '$a changed'");
      times.edited.push(await msOf(read));
      times.git.push(await msOf(() => sh("git status --short")));
    }
    const row = (name, values) => [name, ...[0, 0.5].map((share) => Math.round(percentile(values, share)))];
    printTable(`${ROUNDS} looks of each kind at ${entries} files and folders`, [
      ["Look", "Shortest, ms", "Median, ms"],
      row("before the agent starts", times.first),
      row("with no change", times.unchanged),
      row("after 10 files were edited", times.edited),
      row("git status, as a command", times.git),
    ]);
  } finally {
    await sandbox.destroy();
  }
}

/** Batches with and without take turns, so that both meet the same load. */
async function inAnEpisode(batches = 4, size = 12) {
  const task = {
    prompt: "Say that you are done.",
    files: { a: "1" },
    grader: { kind: "command", command: "test -f a" },
  };
  const hasState = (batch) => [true, false, false, true][batch % 4];
  const tasks = Array.from({ length: 2 * batches * size }, (_, at) => ({
    ...task,
    replay_safe: hasState(Math.floor(at / size)),
  }));
  const ms = { true: 0, false: 0 };
  await withRig({ tasks }, async ({ groups, play }) => {
    for (let batch = 0; batch < 2 * batches; batch++)
      ms[hasState(batch)] += await msOf(() => play(groups.slice(batch * size, (batch + 1) * size)));
  });
  printTable(`${batches * size} one-turn episodes each way, in batches of ${size}`, [
    ["With states, s", "Without, s", "Ratio"],
    [(ms.true / 1000).toFixed(1), (ms.false / 1000).toFixed(1), (ms.true / ms.false).toFixed(2)],
  ]);
}

const mounts = [{ source: resolve(process.env.BENCH_REPOSITORY ?? "."), target: "/source" }];
const provider = await createLocalProvider({
  memoryMb: 4096,
  diskMb: 2048,
  maxProcesses: 512,
  mounts,
  privatePaths: [],
});
await atACall(provider).finally(() => provider.close());
await inAnEpisode();
