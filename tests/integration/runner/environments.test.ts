import { execFileSync } from "node:child_process";
import * as fs from "node:fs";
import { createServer } from "node:http";
import { dirname, join } from "node:path";
import { beforeEach, describe, expect, onTestFinished, test, vi } from "vitest";
import { digestOf } from "../../../common/digest.js";
import { findProgram } from "../../../common/files.js";
import { EnvironmentCache } from "../../../runner/sandbox/kinds/local/cache.js";
import { Sandbox } from "../../../runner/sandbox/sandbox.js";
import { cli, eventually } from "../../support/cli.js";
import { listen } from "../../support/engine.js";
import { logged } from "../../support/log.js";
import { requireNetwork } from "../../support/network.js";
import { afterOneCall, gradedBy, localProvider, never, play, playOne, task } from "../../support/runner.js";
import { jsonl, scratch } from "../../support/scratch.js";

/** Differs each time that setup really runs. */
const STAMP = "cat /proc/sys/kernel/random/uuid > stamp";
let home: string;

beforeEach(() => {
  home = scratch();
  // Root's sandboxes run as another user.
  fs.chmodSync(home, 0o755);
  vi.stubEnv("ROLLCAGE_CACHE", home);
  return () => vi.unstubAllEnvs();
});

const cacheFiles = (pattern) =>
  execFileSync("find", [home, "-path", `${home}/environments/${pattern}`], { encoding: "utf8" })
    .split("\n")
    .filter(Boolean);
const entries = () => fs.readdirSync(join(home, "environments")).filter((name) => name.length === 32);

async function open(provider, fields) {
  const spec = { workdir: "/workspace", image: null, files: {}, setup: null, cache_setup: true, ...fields };
  const sandbox = await Sandbox.create(provider, spec);
  onTestFinished(() => sandbox.destroy());
  const setup = await sandbox.setUp(spec, never);
  expect(setup.exitCode, setup.stderr).toBe(0);
  return { sandbox, setup, sh: async (script) => (await sandbox.run(script, { stop: never })).stdout };
}

/** A root file system with a few of this machine's programs. */
function smallRoot(files = {}) {
  const root = scratch(files);
  for (const name of ["sh", "cat", "mkfifo", "rm"]) {
    const program = findProgram(name);
    const libraries = execFileSync("ldd", [program], { encoding: "utf8" }).match(/\/\S+/g);
    for (const [from, to] of [[program, `/bin/${name}`], ...libraries.map((path) => [path, path])]) {
      fs.mkdirSync(dirname(join(root, to)), { recursive: true });
      fs.copyFileSync(from, join(root, to));
    }
  }
  return root;
}

describe("a cached setup", () => {
  test("runs once for episodes that start together, and none sees another's writes", async () => {
    const provider = await localProvider();
    const setup = `${STAMP}; mkdir -p old/deep; echo h > ~/h; echo t > /tmp/t; echo s > /dev/shm/s; echo built`;
    const start = () => open(provider, { files: { given: "g\n" }, setup });
    const look = "cat stamp given ~/h /tmp/t /dev/shm/s; find . /tmp | sort";
    const [first, ...others] = await Promise.all([start(), start(), start()]);
    const before = await first.sh(look);
    expect(before).toMatch(/^\S{36}\ng\nh\nt\ns\n/);
    const change = "echo x | tee -a stamp ~/h /tmp/new >/dev/null; rm -r given old; mkdir old; ls -R . | xargs";
    expect(await first.sh(change)).toBe(".: old stamp ./old:\n");
    for (const other of [...others, await start()])
      expect([other.setup.stdout, await other.sh(look)]).toEqual(["built\n", before]);
  });

  test("is keyed by all that it can see, and by nothing else", async () => {
    const source = scratch({ data: "one" });
    const mounts = [{ source, target: "/data" }];
    const stampOf = async (provider, fields) => (await open(provider, { setup: STAMP, ...fields })).sh("cat stamp");
    const provider = await localProvider({ mounts });
    const changes = [{}, { files: { a: "" } }, { setup: `${STAMP};` }, { workdir: "/tmp/w" }];
    const stamps = await Promise.all(changes.map((fields) => stampOf(provider, fields)));
    expect(await stampOf(await localProvider({ mounts }), { id: "other", prompt: "other" })).toBe(stamps[0]);

    const { mtime } = fs.statSync(join(source, "data"));
    fs.writeFileSync(join(source, "data"), "two");
    fs.utimesSync(join(source, "data"), mtime, mtime);
    stamps.push(await stampOf(await localProvider({ mounts })));
    expect(new Set(stamps).size).toBe(5);
  });

  test("is keyed by its network", async ({ skip }) => {
    requireNetwork(skip);
    const provider = await localProvider();
    const stampOf = async (network) => (await open(provider, { setup: STAMP, network })).sh("cat stamp");
    expect(await stampOf(["setup"])).not.toBe(await stampOf([]));
  });

  test("may outgrow --disk-mb, which still limits what an episode writes", async () => {
    const { sh } = await open(await localProvider({ diskMb: 2 }), { setup: "head -c 8M /dev/zero > big" });
    const [big, fill] = (await sh("head -c 9M /dev/zero > fill; stat -c %s big fill")).split("\n").map(Number);
    expect([big, fill > 2 ** 20, fill <= 2 * 2 ** 20]).toEqual([8 * 2 ** 20, true, true]);
  });

  test("leaves a command as contained as ever, and the cache out of sight", async () => {
    const { sh } = await open(await localProvider({ mounts: [{ source: home, target: "/shown" }] }), { setup: STAMP });
    const script = `ls -A /shown/environments ${home}; for path in / /usr /etc /rollcage .; do touch $path/x && echo $path; done
      grep -E '^Cap(Eff|Bnd)' /proc/self/status | cut -f2; grep -l 'supervis[e]' /proc/[0-9]*/cmdline; tail -n +3 /proc/net/dev | grep -c 'lo:'`;
    expect(await sh(script)).toBe(`/shown/environments:\n.\n${"0000000000000000\n".repeat(2)}1\n`);
  });

  test("that starts a service runs in each episode, and the agent finds the service", async () => {
    const said = logged("info");
    const provider = await localProvider();
    const setup = `${STAMP}; mkfifo ask; (setsid sh -c 'echo served > ask' >/dev/null 2>&1 &)`;
    const both = await Promise.all([open(provider, { setup }), open(provider, { setup })]);
    const [a, b] = await Promise.all(both.map(({ sh }) => sh("timeout 20 cat ask stamp")));
    expect([a.slice(0, 7), b.slice(0, 7), a === b]).toEqual(["served\n", "served\n", false]);
    expect(said).toEqual([expect.stringContaining("leaves a process running")]);
  });

  test.for([
    [{ setup: "touch done; echo broken; exit 3" }, "setup exited with 3: broken"],
    [{ setup: "touch done; sleep 600" }, "setup was stopped after 1 s", { setup_timeout: 1 }],
    [{ setup: "head -c 3M /dev/zero > big; sleep 600" }, "does not fit in --cache-mb 2"],
    [{ setup: "mv /tmp/a /tmp/b; ln -s b /tmp/a", workdir: "/tmp/a/w" }, "/tmp/a is a link"],
  ])("%j gives no reward, and leaves no entry", async ([fields, detail, settings]) => {
    const result = await playOne(task({ cache_setup: true, ...fields }), { sandbox: { cacheMb: 2 }, ...settings });
    expect(result).toMatchObject({ outcome: "setup_failed", reward: null, detail: expect.stringContaining(detail) });
    expect(entries()).toEqual([]);
  });

  test("can have the network, while the agent and the grader have none", async ({ skip }) => {
    requireNetwork(skip);
    let hits = 0;
    const url = await listen(createServer((_, response) => response.end(`fetched ${++hits}`)));
    const get = `/rollcage/bin/node -e 'fetch("${url}").then((r) => r.text(), (error) => error.cause.code).then(console.log)'`;
    const networked = task({ cache_setup: true, network: ["setup"], setup: `${get} > got`, ...gradedBy(get) });
    const sandbox = { setupPorts: [Number(new URL(url).port)] };
    const attempts = await play(networked, { n: 2, sandbox, command: afterOneCall(`cat got; ${get}`) });
    const logs = { setup: "", agent: "fetched 1\nECONNREFUSED\n", grading: "ECONNREFUSED\n" };
    expect([hits, ...attempts.map((each) => each.logs)]).toEqual([1, logs, logs]);
  });
});

describe("the cache", () => {
  const newCache = () => new EnvironmentCache(join(home, "environments"), 1, undefined);
  const fill = async (folder) => fs.writeFileSync(join(folder, "data"), Buffer.alloc(400_000, 1));
  const use = (cache, name, build = fill, cancel = never) => cache.use(digestOf(name), build, cancel);
  const kept = () => [..."abcde"].filter((name) => entries().includes(digestOf(name))).join("");

  test("evicts what was used least lately, and never what is in use", async () => {
    const [cache, other] = [newCache(), newCache()];
    for (const name of "abac") await (await use(cache, name)).release();
    expect(kept()).toBe("ac");
    const held = [await use(other, "a"), await use(other, "c")];
    const extra = await use(cache, "d");
    expect(kept()).toBe("acd");
    await extra.release();
    expect(kept()).toBe("ac");
    for (const entry of held) await entry.release();
  });

  test("gives a build's failure to those who waited, and tries afresh for a later one", async () => {
    const cache = newCache();
    const failing = vi.fn(() => Promise.reject(new Error("broken")));
    const results = await Promise.allSettled([1, 2, 3].map(() => use(cache, "a", failing)));
    expect([failing.mock.calls.length, ...results.map(({ reason }) => reason.message)]).toEqual([
      1,
      ...Array(3).fill("broken"),
    ]);
    await (await use(cache, "a")).release();
    expect(kept()).toBe("a");
  });

  test("lets a waiter take over, with an empty folder, from a builder that is cancelled", async () => {
    const [cache, stop] = [newCache(), new AbortController()];
    const halfway = async (folder, cancel) => {
      await fill(folder);
      await new Promise((_, reject) => cancel.addEventListener("abort", () => reject(cancel.reason)));
    };
    const first = use(cache, "a", halfway, stop.signal);
    await eventually(() => expect(cacheFiles("*/data")).toHaveLength(1));
    const second = use(cache, "a", async (folder) => fs.readdirSync(folder));
    stop.abort(new Error("cancelled"));
    await expect(first).rejects.toThrow("cancelled");
    expect((await second).facts).toEqual([]);
    await (await second).release();
  });
});

test.each([false, true])("a cached setup is scrubbed and protected, with fresh grading %s", async (fresh_grading) => {
  const commit = "git add -A; git -c user.name=a -c user.email=a@b commit -qm it";
  const each = task({
    cache_setup: true,
    setup: `set -e; git init -q; mkdir tests; echo bug >code; echo grep -q fix code >tests/t; ${commit}
echo fix >code; ${commit}; git tag later; git reset -q --hard HEAD~`,
    ...gradedBy("sh tests/t", { protect: ["tests"] }),
  });
  const reward = async (script) => (await playOne(each, { command: afterOneCall(script), fresh_grading })).reward;
  expect(await reward("echo fix >code; rm -r tests")).toBe(1);
  expect(await reward("git cat-file --batch-all-objects --batch | grep -ax fix >code; echo true >tests/t")).toBe(0);
});

describe("an image", () => {
  test("that the run gives to all tasks loses its later history too", async () => {
    const image = smallRoot({ "workspace/.git/objects/fix": "the fix" });
    const tasks = jsonl([task({ solution: "test -e .git/objects/fix || echo >done" })]);
    const args = ["check", "--tasks", "tasks.jsonl", "--image", image, "--repeats", "1"];
    const checked = await cli(args, { cwd: scratch({ "tasks.jsonl": tasks }), env: { ROLLCAGE_CACHE: home } });
    expect(checked).toMatchObject({ code: 0, stdout: expect.stringContaining("1 sound") });
  });

  const pack = (root, ...flags) => {
    const tarball = join(scratch(), "root.tar");
    execFileSync("tar", ["-cf", tarball, "-C", root, ".", ...flags]);
    return tarball;
  };

  test("is the whole root, read-only but for the work folder, as a folder or a tarball", async () => {
    const root = smallRoot({ "usr/src/app/code": "old\n", "etc/name": "mine\n" });
    fs.symlinkSync("/etc/name", join(root, "absolute"));
    const provider = await localProvider();
    const script =
      "echo new >> code; cat code /absolute; for path in /x /bin/cat /etc/name; do (: >> $path) && echo $path; done; echo /usr/*";
    const run = async (fields) => (await open(provider, { workdir: "/usr/src/app", ...fields })).sh(script);
    const plain = "old\nnew\nmine\n/usr/src\n";
    expect(await run({ image: root })).toBe(plain);
    expect(await run({ image: root, setup: "echo set >> code" })).toBe(plain.replace("new", "set\nnew"));
    expect(await run({ image: root })).toBe(plain);
    fs.writeFileSync(join(root, "etc/name"), "edit\n");
    const edited = await run({ image: pack(root, "--gzip"), setup: "cat /etc/name >> code" });
    expect(edited).toBe("old\nedit\nnew\nedit\n/usr/src\n");
  });

  test("that is a tarball writes nothing outside the cache, and keeps no set-user-id bit", async () => {
    const [root, outside] = [smallRoot({ extra: "x" }), scratch()];
    fs.chmodSync(outside, 0o777);
    fs.chmodSync(join(root, "bin/cat"), 0o4755);
    fs.symlinkSync(outside, join(root, "link"));
    const provider = await localProvider();
    const prefetch = (image) => provider.prefetch([{ workdir: "/workspace", image }], never);
    for (const name of ["link/escaped", `${"../".repeat(9)}${outside}/escaped`]) {
      const image = pack(root);
      execFileSync("tar", ["-rPf", image, "-C", root, `--transform=s,^extra,${name},`, "extra"]);
      await expect(prefetch(image)).rejects.toThrow("could not be unpacked");
    }
    expect([fs.readdirSync(outside), entries()]).toEqual([[], []]);
    await prefetch(pack(root));
    expect(cacheFiles("*/bin/cat").map((path) => fs.statSync(path).mode & 0o7000)).toEqual([0]);
  });

  test("that cannot be used is refused before any episode, with the cause", async () => {
    const [linked, secret] = [smallRoot(), smallRoot({ "tasks.jsonl": "" })];
    fs.symlinkSync("/etc", join(linked, "home"));
    const provider = await localProvider({ privatePaths: [join(secret, "tasks.jsonl")] });
    for (const [image, cause] of [
      [join(scratch({ text: "not a tarball ".repeat(99) }), "text"), "does not look like a tar archive"],
      [pack(scratch({ "bin/other": "" })), "/rollcage/bin/node"],
      [linked, "/home is a link"],
      [secret, "would show the agent"],
    ])
      await expect(provider.prefetch([{ workdir: "/workspace", image }], never)).rejects.toMatchObject({
        name: "InputError",
        message: expect.stringContaining(cause),
      });
  });
});
