import { execFileSync } from "node:child_process";
import { linkSync, mkdirSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { MAX_ENTRIES, WorkWatch } from "../../../sidecar/files/work-watch.js";
import { scratch } from "../../support/scratch.js";

/** A machine of its own under a scratch folder, so that paths are the same in each. */
async function watched({ setup = "", ...spec } = {}) {
  const root = scratch();
  mkdirSync(join(root, "work"));
  const sh = (script) => execFileSync("bash", ["-ec", script], { cwd: join(root, "work") });
  sh(`echo 1 >old; mkdir ../more; ${setup}`);
  const watch = await WorkWatch.begin({ workdir: "/work", writable: ["/more"], home: "/home", ...spec }, root);
  const after = (script) => {
    sh(script);
    return watch.read();
  };
  return { root, watch, after };
}
const digestAfter = async (script, spec) => (await (await watched(spec)).after(script)).digest;
const names = ({ latest }) => latest.map(([path]) => path);

const RANDOM = "head -c 8 /dev/urandom";

test.each([
  ["a time in a text", "date -Ins >log"],
  ["a temporary name", "mktemp -p . >/dev/null; ln -s /tmp/$(mktemp -u XXXXXXXX) link"],
  ["an archive", "touch -d @$RANDOM old; tar cf a.tar old; gzip -k old"],
  ["git's and Python's own files", `mkdir -p .git a/__pycache__; ${RANDOM} | tee .git/index a/__pycache__/a b.pyc`],
  ["a folder that is tagged as a cache", `mkdir target; ${RANDOM} | tee target/CACHEDIR.TAG target/$RANDOM`],
])("%s leaves the same state each time", async (_, script) => {
  expect(await digestAfter(script)).toBe(await digestAfter(script));
});

test.each([
  ["random bytes", `${RANDOM} >f`, `${RANDOM} >f`],
  ["a text of the same size", "echo 2 >old", "echo 3 >old"],
  ["a deleted file", "rm old", "true"],
  ["a name", "touch a", "touch b"],
  ["permissions", "touch a; chmod 755 a", "touch a; chmod 644 a"],
  ["an empty folder", "mkdir a", "true"],
  ["a link's target", "ln -s a link", "ln -s b link"],
  ["a name that is not UTF-8", "echo 1 >$'\\xff'", "echo 2 >$'\\xff'"],
  ["another writable folder", "echo 1 >../more/f", "echo 2 >../more/f"],
  ["the number of temporary files", "mktemp -p .", "mktemp -p .; mktemp -p ."],
  ["the size of a huge file", "truncate -s 100G f", "truncate -s 101G f"],
  ["the end of a huge file", "truncate -s 100G f; echo 1 >>f", "truncate -s 100G f; echo 2 >>f"],
])("%s makes another state", async (_, one, other) => {
  expect(await digestAfter(one)).not.toBe(await digestAfter(other));
});

test("the state depends neither on the way there nor on what setup left", async () => {
  const { after } = await watched({ setup: `${RANDOM} >secret` });
  for (const script of ["echo 1 >f; touch gone", "echo 2 >f", "rm gone"]) await after(script);
  expect((await after("echo 3 >f")).digest).toBe(await digestAfter("echo 3 >f"));
});

test("it lists the latest change, until there is another", async () => {
  const { after } = await watched();
  expect(await after("true")).toMatchObject({ step: 0, latest: [] });
  expect(names(await after("mkdir a; touch a/b ../more/c; rm old"))).toEqual(["/more/c", "a", "a/b", "old"]);
  const state = await after("echo 1 >a/b");
  expect([state.step, names(state)]).toEqual([2, ["a/b"]]);
  expect(await after("touch a/b")).toEqual(state);
  expect(await after("touch $(seq 100)")).toMatchObject({ count: 100, latest: { length: 24 } });
});

test("a file that is written again at once is read again", async () => {
  const { root, watch } = await watched();
  const digests = new Set();
  for (let count = 100; count < 150; count++) {
    writeFileSync(join(root, "work/f"), String(count));
    digests.add((await watch.read()).digest);
  }
  expect(digests.size).toBe(50);
});

test("a file does not show that it was read", async () => {
  const { root, after } = await watched();
  await after("echo 1 >f; touch -a -d @1000 f");
  expect(statSync(join(root, "work/f")).atimeMs).toBe(1_000_000);
});

test("it follows no link, and opens no pipe", async () => {
  const { after } = await watched();
  const state = await after("mkdir ../out; mkfifo pipe; ln -s /dev/zero zero; ln -s . loop; ln -s ../out out");
  expect(names(state)).toEqual(["loop", "out", "pipe", "zero"]);
  expect(await after("touch ../out/f")).toEqual(state);
});

test("where the work folder is the home folder, the agent's own records do not count", async () => {
  const { after } = await watched({ home: "/work" });
  expect(names(await after("mkdir .agent a; touch .agent/session a/.kept"))).toEqual(["a", "a/.kept"]);
});

test("a work folder that is an absolute link is found inside the machine", async () => {
  const { after } = await watched({ setup: "ln -s /work ../app", workdir: "/app" });
  expect(names(await after("touch f"))).toEqual(["f"]);
});

test("calls at the same time all get a state from after they came", async () => {
  const { watch, after } = await watched();
  const states = await Promise.all([watch.read(), after("touch a"), after("touch b"), watch.read()]);
  expect(states.at(-1).digest).toBe(await digestAfter("touch a b"));
});

test("the root, or too many files, gives no state", async () => {
  expect((await watched({ workdir: "/" })).watch).toBeUndefined();
  const { root, watch, after } = await watched();
  mkdirSync(join(root, "work/many"));
  for (let count = 0; count < MAX_ENTRIES; count++) linkSync(join(root, "work/old"), join(root, `work/many/${count}`));
  expect(await watch.read()).toBeUndefined();
  expect(names(await after("mv many ../"))).toEqual(["old"]);
});
