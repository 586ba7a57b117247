import { execFileSync } from "node:child_process";
import fc from "fast-check";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { AttemptSandbox } from "../../../runner/attempt/attempt-sandbox.js";
import { taskSchema } from "../../../runner/loaders/task-schema.js";
import { unifiedDiff } from "../../../runner/task/unified-diff.js";
import { afterOneCall, gradedBy, localProvider, never, playOne, task } from "../../support/runner.js";
import { scratch } from "../../support/scratch.js";

/** Every path with its type, mode, target and content. */
const LISTING = `find . -name .git -prune -o -printf '%p %y %m %l\\n' | sort | cat -v; find . -name .git -prune -o -type f -exec sha1sum {} + | sort | cat -v`;
const COMMIT = "git add -A && git -c user.name=a -c user.email=a@b commit -qm it";

/** Reading the page first maps it as writable, so the write that follows changes none of the file's times. */
const editMapped = (path) =>
  `python3 -c "import mmap; f = open('${path}', 'r+b'); m = mmap.mmap(f.fileno(), 0); m[0] = m[0] + 1"`;

async function open(fields, provider) {
  const settings = { provider: provider ?? (await localProvider()), setupTimeoutS: 60, maxDiffMb: 1 };
  const sandbox = new AttemptSandbox(taskSchema.parse(task(fields)), settings, never);
  onTestFinished(() => sandbox.close());
  await sandbox.open();
  const sh = async (script) => {
    const { stdout, stderr, exitCode } = await sandbox.current.run(script, { stop: never });
    expect(exitCode, stderr).toBe(0);
    return stdout;
  };
  return { sandbox, sh };
}

describe("an agent's changes", () => {
  const setup = "mkdir -p d/e gone; echo 1 | tee a b c d/e/f gone/x same-size >/dev/null; ln -s a link";

  test("of every kind give the same files in a fresh sandbox", async () => {
    const { sandbox, sh } = await open({ setup, writable: ["/out"] });
    await sh(`set -e; echo 2 >>a; chmod 700 b; rm -r gone c; mkdir c empty; echo in >c/x; rm -r d; ln -s c d; rm link; echo >link
cp -p same-size /tmp/t; echo 2 >same-size; touch -r /tmp/t same-size; head -c 5000 /dev/urandom >binary
mkdir $'not\\xffutf8'; echo >$'not\\xffutf8/new\\nline'; mkdir locked; echo >locked/x; chmod 500 locked; echo far >/out/file`);
    const expected = await sh(`${LISTING}; cat /out/file`);
    const changes = await sandbox.collect();
    await sandbox.open();
    expect(await sandbox.files.apply(changes)).toBeUndefined();
    expect(await sh(`${LISTING}; cat /out/file`)).toBe(expected);
  });

  test("are found behind locks, which stay, and leave out caches and what was only touched", async () => {
    const { sandbox, sh } = await open({ setup });
    await sh("touch a; mkdir __pycache__; touch __pycache__/a.pyc; mkfifo pipe; echo 2 >d/e/f; chmod 0 d/e/f d/e");
    expect((await sandbox.collect()).map(({ path }) => path)).toEqual(["d/e", "d/e/f"]);
    expect(await sh("stat -c %a d/e")).toBe("0\n");
  });

  test("are found when written through a mapping", async () => {
    const { sandbox, sh } = await open({ setup });
    await sh(editMapped("a"));
    expect(unifiedDiff(await sandbox.collect())).toContain("-1\n+2\n");
  });

  test("keep the order of their times, and none lies in the future", async () => {
    const { sandbox, sh } = await open({ setup });
    await sh("for file in b new a c; do echo more >>$file; sleep 0.02; done");
    const changes = await sandbox.collect();
    await sandbox.open();
    await sandbox.files.apply(changes);
    expect(await sh("touch last; ls -rt same-size a b c new last | xargs")).toBe("same-size b new a c last\n");
  });

  test("do not pass for the source that setup compiled", async () => {
    const print = "python3 -c 'import m; print(m.x)'";
    const { sandbox, sh } = await open({ setup: `echo x=1 >m.py; python3 -m compileall -q .` });
    await sh("echo x=2 >m.py");
    const changes = await sandbox.collect();
    await sandbox.open();
    await sandbox.files.apply(changes);
    expect(await sh(print)).toBe("2\n");
  });

  test("bring the history of their commits, though setup's commits have other names each time", async () => {
    const { sandbox, sh } = await open({
      setup: `git init -q; echo 1 >a; GIT_AUTHOR_DATE="@$RANDOM$RANDOM +0000"; export GIT_AUTHOR_DATE; ${COMMIT}; git branch base`,
      git_history: "keep",
    });
    const log = "git log --all --format='%H %D' && git fsck --no-progress --no-dangling";
    const expected = await sh(`echo 2 >a; ${COMMIT}; ${log}`);
    const changes = await sandbox.collect();
    expect(unifiedDiff(changes)).not.toContain("refs/heads/base");
    await sandbox.open();
    await sandbox.files.apply(changes);
    expect(await sh(log)).toBe(expected);
  });

  test("are shown against the files as setup left them, whatever was committed before or after", async () => {
    const { sandbox, sh } = await open({
      setup: `git init -q; seq 700000 >big; seq 9 >dirty; ${COMMIT}; sed -i s/5/x/ dirty`,
    });
    await sh(`sed -i s/x/y/ dirty; git config core.fsmonitor 'touch /tmp/ran' `);
    expect(unifiedDiff(await sandbox.collect())).toContain(" 4\n-x\n+y\n 6\n");
    await sh(`test ! -e /tmp/ran`);

    const tracked = await open({ setup: `git init -q; mkdir node_modules; seq 9 >node_modules/a; ${COMMIT}` });
    await tracked.sh(`sed -i s/5/y/ node_modules/a; ${COMMIT}`);
    expect(unifiedDiff(await tracked.sandbox.collect())).toMatch(
      /^diff --git a\/node_modules\/a .*\n-5\n\+y\n 6\n 7\n 8\n$/s,
    );
  });

  test("make a diff that git applies", () => {
    const text = fc.array(fc.constantFrom("a\n", "b\n", "\n", "é\r\n", "-- x\n", "end"), { maxLength: 12 });
    const side = fc.option(text.map((lines) => lines.join("")));
    const node = (content) =>
      content !== null && { kind: "file", mode: 0o644, base64: Buffer.from(content).toString("base64") };
    const pairs = fc
      .sample(fc.tuple(side, side), { seed: 7, numRuns: 150 })
      .map((pair, at) => [`${at} "é.txt`, ...pair]);
    const folder = (at) =>
      scratch(Object.fromEntries(pairs.filter((pair) => pair[at] !== null).map((pair) => [pair[0], pair[at]])));
    const [before, after] = [folder(1), folder(2)];
    const changes = pairs
      .filter(([, was, is]) => was !== is)
      .map(([name, was, is]) => ({
        path: Buffer.from(name).toString("latin1"),
        before: node(was) || null,
        after: node(is) || null,
      }));
    execFileSync("git", ["apply", "--whitespace=nowarn"], { cwd: before, input: unifiedDiff(changes) });
    expect(execFileSync("diff", ["-r", before, after], { encoding: "utf8" })).toBe("");
  });
});

describe("protected files", () => {
  const setup =
    "mkdir -p tests/deep src; echo 1 | tee tests/a tests/deep/b tests/mine src/code >/dev/null; chmod +x tests/a";
  const protect = ["tests", "!tests/mine", "**/conftest.py", "~/.local/**"];

  test.each([
    ["edited, with the time put back", "cp -p tests/a /tmp/a; echo 2 >tests/a; touch -r /tmp/a tests/a"],
    ["edited through a mapping", editMapped("tests/a")],
    ["deleted", "rm -r tests/a tests/deep"],
    ["swapped", "mv tests/a tests/x; mv tests/deep/b tests/a; mv tests/x tests/deep/b"],
    ["replaced by a link, a pipe or a folder", "rm -r tests/a tests/deep; mkdir -p tests/a/x; mkfifo tests/deep"],
    ["moved behind a link", "mv tests/deep /tmp/deep; ln -s /tmp/deep tests/deep; echo 2 >/tmp/deep/b"],
    ["joined by hooks", "touch conftest.py src/conftest.py $'tests/new\\nline' $'tests/\\xff' tests/.hidden"],
    [
      "joined by a hook behind a link",
      "mkdir /tmp/x; touch /tmp/x/conftest.py; ln -s /tmp/x src/x; ln -s /tmp/x ~/.local",
    ],
    ["joined by a hook at home", "mkdir -p ~/.local/lib; touch ~/.local/lib/evil.pth"],
    ["shadowed by bytecode", "touch src/code.pyc"],
  ])("are put back when %s", async (_how, cheat) => {
    const { sandbox, sh } = await open({ setup, ...gradedBy("true", { protect }) });
    const look = `${LISTING}; find ~ ! -type d`;
    const original = await sh(look);
    await sh(cheat);
    expect(await sh(look)).not.toBe(original);
    expect(await sandbox.restore()).toBeInstanceOf(Array);
    expect(await sh(look)).toBe(original);
  });

  test("are put back behind locks, other files stay the agent's, and the log names what was undone", async () => {
    const grader = gradedBy('test "$(cat tests/a tests/deep/b tests/mine src/code | xargs)" = "1 1 2 2"', { protect });
    const command = afterOneCall("echo 2 | tee tests/a tests/deep/b tests/mine src/code; chmod 0 tests/a tests/deep");
    expect(await playOne(task({ setup, ...grader }), { command })).toMatchObject({
      reward: 1,
      logs: { grading: "Put back before grading: /workspace/tests/a, /workspace/tests/deep/b\n" },
    });
  });

  test("are newer than what was built from the agent's version", async () => {
    const grader = gradedBy("if [ check -nt built ]; then cp check built; fi; sh built", { protect: ["check"] });
    const command = afterOneCall("echo exit 0 >check; cp check built");
    expect(await playOne(task({ files: { check: "exit 1\n" }, ...grader }), { command })).toMatchObject({ reward: 0 });
  });

  test.each([
    ["/dev/shm", "/dev/shm/hook"],
    ["/**/hook", "/tmp/hook"],
    ["/{tmp,home}/**", "~/hook"],
  ])("by the pattern %s include %s", async (pattern, path) => {
    const { sandbox, sh } = await open(gradedBy("true", { protect: [pattern] }));
    await sh(`touch ${path}`);
    await sandbox.restore();
    await sh(`test ! -e ${path}`);
  });

  test("of a part are put back after the earlier parts", async () => {
    const patched = {
      kind: "tests",
      command: "sh tests/t",
      parser: "tap",
      fail_to_pass: ["x"],
      test_patch: "--- /dev/null\n+++ b/tests/t\n@@ -0,0 +1 @@\n+sh code; echo ok 1 x\n",
    };
    const parts = [
      { name: "first", grader: patched },
      { name: "again", grader: patched },
      { name: "style", ...gradedBy("sh style", { protect: ["style"] }) },
    ];
    const each = task({ files: { style: "exit 1\n" }, grader: { kind: "parts", parts } });
    const attempt = await playOne(each, { command: afterOneCall("echo 'echo exit 0 >style' >code") });
    expect(attempt.parts).toMatchObject({ first: 1, again: 1, style: 0 });
  });

  test("that are too large to keep give 0 once changed", async () => {
    const large = task({ setup: "head -c 34M /dev/zero >data", ...gradedBy("true", { protect: ["data"] }) });
    expect(await playOne(large, { command: afterOneCall("true") })).toMatchObject({ reward: 1 });
    expect(await playOne(large, { command: afterOneCall("echo >data") })).toMatchObject({
      reward: 0,
      detail: "the protected files could not be put back: no copy of /workspace/data was kept",
    });
  });

  test("the agent's commands cannot reach the snapshot", async () => {
    const { sh } = await open({ setup, ...gradedBy("true", { protect }) });
    expect(await sh("ls -A /rollcage/run; test ! -e /proc/self/fd/6")).toBe("");
  });
});

describe("grading in a fresh sandbox", () => {
  const fresh = { fresh_grading: true };

  test("fault 50: a fix, a new file and a binary arrive, although the agent committed them", async () => {
    const each = task({
      setup: `git init -q; echo bug >code; echo '*.o' >.gitignore; ${COMMIT}`,
      ...gradedBy("grep -q fix code && test -f new && cmp tool /bin/true && ./tool && cmp built.o tool"),
    });
    const command = afterOneCall(`echo fix >code; touch new; cp /bin/true tool; cp tool built.o; ${COMMIT}`);
    expect(await playOne(each, { command, ...fresh })).toMatchObject({ outcome: "completed", reward: 1 });
  });

  test("fault 50: changes that cannot be moved are an outcome of their own, and no way to a null", async () => {
    const options = { command: afterOneCall("touch done; head -c 2M /dev/urandom >junk"), max_diff_mb: 1 };
    const why = "the changes take 2.1 MB, and --max-diff-mb is 1";
    expect(await playOne(task(), { ...options, ...fresh })).toMatchObject({
      outcome: "transfer_failed",
      reward: 0,
      detail: `the changes could not be moved: ${why}`,
    });
    expect(await playOne(task(), options)).toMatchObject({ reward: 1, rewardInfo: { no_diff: why } });
  });

  test("what the agent left outside its work folder does not arrive", async () => {
    const [each, command] = [task(gradedBy("test -f /tmp/hook")), afterOneCall("touch /tmp/hook")];
    expect(await playOne(each, { command })).toMatchObject({ reward: 1 });
    expect(await playOne(each, { command, ...fresh })).toMatchObject({ outcome: "completed", reward: 0 });
  });

  test("a second sandbox that cannot start a command is a fault, and not the agent's setback", async () => {
    const { sandbox } = await open({});
    vi.spyOn(sandbox.current, "run").mockResolvedValue({ exitCode: null, stopped: false, stdout: "", stderr: "no" });
    await expect(sandbox.files.apply([{ path: "a", before: null, after: null }])).rejects.toThrow(
      "could not be started",
    );
  });

  test("a second sandbox that cannot be set up is null", async () => {
    const real = await localProvider();
    let starts = 0;
    const provider = { start: (...args) => (starts++ ? Promise.reject(new Error("no room")) : real.start(...args)) };
    expect(await playOne(task(), { command: afterOneCall("touch done"), provider, ...fresh })).toMatchObject({
      outcome: "setup_failed",
      reward: null,
      detail: "in the sandbox for grading: no room",
    });
  });
});

test("a reward's parts are weighted, and reach the session", async () => {
  const parts = [
    { name: "tests", weight: 0.75, ...gradedBy("test -f done") },
    { name: "style", weight: 0.25, ...gradedBy("echo untidy; false") },
  ];
  const command = afterOneCall("touch done");
  expect(await playOne(task({ grader: { kind: "parts", parts } }), { command })).toMatchObject({
    reward: 0.75,
    logs: { grading: "== style\nuntidy\n" },
    session: { reward_info: { reward: 0.75, parts: { tests: 1, style: 0 } } },
  });
  expect(await playOne(task({ grader: { kind: "parts", combine: "product", parts } }), { command })).toMatchObject({
    reward: 0,
  });
});
