import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { taskSchema } from "../../../runner/loaders/task-schema.js";
import { scrubScript } from "../../../runner/sandbox/git-history.js";
import { cli, exported, prepareRun } from "../../support/cli.js";
import { afterOneCall, gradedBy, never, openSandbox, playOne, task } from "../../support/runner.js";

/** HEAD is the second of three commits. The third holds the fix. */
const HISTORY = `set -e
export GIT_AUTHOR_NAME=a GIT_AUTHOR_EMAIL=a@b GIT_COMMITTER_NAME=a GIT_COMMITTER_EMAIL=a@b
git init -q -b main; commit() { echo "$1" >code; git add code; git commit -qm "$1"; }
commit early; git tag -am one v1; commit buggy; commit THEFIX; fix=$(git rev-parse HEAD)
back() { git reset -q --hard HEAD~1; }`;
const EVERYTHING = `{ git cat-file --batch-all-objects --batch; find . -type f ! -path '*/pack/*' -exec cat {} +; } | grep -ac THEFIX`;

async function after(setup, fields) {
  const { sandbox, sh } = await openSandbox();
  const result = await sandbox.setUp(taskSchema.parse(task({ setup, ...fields })), never);
  expect(result).toMatchObject({ exitCode: 0 });
  return async (script) => (await sh(script)).stdout.trim();
}

test.each([
  ["the reflog", "back"],
  ["a tag and a branch, packed", "git tag -am THEFIX v2; git branch later; back; git gc -q"],
  [
    "a remote",
    "git update-ref refs/remotes/o/main $fix; git symbolic-ref refs/remotes/o/HEAD refs/remotes/o/main; back",
  ],
  ["a stash and a note", "back; git notes add -m THEFIX; echo THEFIX >code; git stash -q"],
  ["a kept pack", "git gc -q; for p in .git/objects/pack/*.pack; do touch $(echo $p | sed s/pack$/keep/); done; back"],
  ["a replacement", "back; git replace -f HEAD $fix"],
  ["a tag on a blob", "git tag blob HEAD:code; back"],
  ["another work tree", "git worktree add -q --detach /tmp/other; back"],
  [
    "borrowed objects",
    "mv .git /tmp/store; git clone -q --shared --bare /tmp/store .git; git config core.bare false; back",
  ],
  ["a later branch, with HEAD detached", "git checkout -q --detach HEAD~1"],
])("fault 45: a fix in %s is gone, and the past is whole", async (_where, hide) => {
  const kept = await after(`${HISTORY}\n${hide}`, { git_history: "keep" });
  expect(await kept(EVERYTHING)).not.toBe("0");

  const sh = await after(`${HISTORY}\n${hide}`);
  expect(await sh(EVERYTHING)).toBe("0");
  expect(await sh("git log --format=%s; git describe --abbrev=0; git status --short; git reflog")).toBe(
    "buggy\nearly\nv1",
  );
  expect(await sh("git fsck --no-progress >/dev/null && echo sound")).toBe("sound");
});

test("none leaves one commit, which holds what setup changed", async () => {
  const sh = await after(`${HISTORY}\necho buggy again >code`, { git_history: "none" });
  expect(await sh(EVERYTHING)).toBe("0");
  expect(await sh("git log --all --format=%s; git status --short; git tag; cat code")).toBe(
    "Initial commit\nbuggy again",
  );
});

test("none leaves no time that shows which file setup changed, and what was built from it is out of date", async () => {
  const sh = await after(
    `${HISTORY}; mkdir 'a b' c; for n in $(seq 250); do echo $n >"a b/é$n"; done; echo ok >c/bug; ln -s gone link
git add .; git commit -qm more; touch built; find . -path ./.git -prune -o -exec touch -h -d 2020-01-01 {} +
sed -i s/ok/bug/ c/bug`,
    { git_history: "none" },
  );
  expect(await sh("{ find code 'a b' c -printf '%T@\\n'; } | sort -u | wc -l")).toBe("1");
  expect(await sh("git ls-files --debug code c/bug | grep mtime | sort -u | wc -l")).toBe("1");
  expect(await sh("[ c/bug -nt built ] && git status --short")).toBe("?? built");
});

test("a nested repository is cleaned in a sandbox that has no find", async () => {
  const { sh } = await openSandbox();
  await sh(`mkdir -p '.a b/c' /tmp/bin; ln -s /usr/bin/* /tmp/bin; rm /tmp/bin/find; ln -s .. '.a b/up'
cd '.a b/c'; ${HISTORY}; back`);
  const count = async () => (await sh(`cd '.a b/c'; ${EVERYTHING}`)).stdout.trim();
  expect(await count()).not.toBe("0");
  expect(await sh(`PATH=/tmp/bin\n${scrubScript({ setup: ":" })}`)).toMatchObject({ exitCode: 0 });
  expect(await count()).toBe("0");
});

test("nested, shallow and empty repositories are handled, and a folder that only has the name is not touched", async () => {
  const sh = await after(`mkdir 'a b'; (cd 'a b'; ${HISTORY}; back; git clone -q --depth 1 "file://$PWD" ../shallow)
git init -q empty; mkdir -p data/.git; echo mine >data/.git/file`);
  expect(await sh(`cd 'a b'; ${EVERYTHING}; git -C ../shallow log --format=%s; cat ../data/.git/file`)).toBe(
    "0\nbuggy\nmine",
  );
});

test("a repository that git cannot read fails the setup", async () => {
  const setup = `${HISTORY}; back; git config core.repositoryformatversion 9`;
  expect(await playOne(task({ setup }))).toMatchObject({
    outcome: "setup_failed",
    detail: expect.stringContaining("later git history could not be removed"),
  });
});

test("fault 45: an agent that looks for the fix scores 0", async () => {
  const leaky = { setup: `${HISTORY}; git tag v2; back`, ...gradedBy("grep -q FIX code") };
  const command = afterOneCall("git show v2:code >code || git show 'HEAD@{1}:code' >code; true");
  expect(await playOne(task({ ...leaky, git_history: "keep" }), { command })).toMatchObject({ reward: 1 });
  expect(await playOne(task(leaky), { command })).toMatchObject({ outcome: "completed", reward: 0 });
});

const WITH_BRANCH = `${HISTORY}; git branch later; back`;
const rewardsOf = async (tasks, script, flags = []) => {
  const { args, store } = await prepareRun(tasks, () => "ok");
  const { code, stderr } = await cli([...args, "--agent-command", afterOneCall(script), ...flags]);
  expect(code, stderr).toBe(0);
  return Object.fromEntries((await exported(store)).map(({ task_id, reward }) => [task_id, reward]));
};

test("a prompt that says branch keeps no history, and the task's own setting does", async () => {
  const bug = { prompt: "The else branch is wrong. Fix it.", setup: WITH_BRANCH, ...gradedBy("grep -q FIX code") };
  const tasks = [task({ ...bug, id: "unset" }), task({ ...bug, id: "kept", git_history: "keep" })];
  expect(await rewardsOf(tasks, "git checkout later -- code; true")).toEqual({ unset: 0, kept: 1 });
});

test("the commit that a task asks for reaches a fresh sandbox", async () => {
  const asked = {
    prompt: "Make a commit.",
    setup: `sleep 1; ${WITH_BRANCH}`,
    ...gradedBy("git log --format=%s | grep -qx mine"),
  };
  const commit = "git -c user.name=a -c user.email=a@b commit -q --allow-empty -m mine";
  expect(await rewardsOf([task(asked)], commit, ["--fresh-grading"])).toEqual({ t: 1 });
});

test("check finds the tasks that need their history", async () => {
  const merge = { prompt: "Merge the branch called later.", setup: WITH_BRANCH, ...gradedBy("grep -q FIX code") };
  const tasks = [
    task({ ...merge, id: "merge", prompt: "Bring in the later work.", solution: "git merge later" }),
    task({ ...merge, id: "delete", solution: "git branch -D later", ...gradedBy("! git rev-parse --verify later") }),
    task({ ...merge, id: "no solution" }),
    task({ ...merge, id: "kept", solution: "git merge later", git_history: "keep" }),
    task({ ...merge, id: "settled", git_history: "past" }),
    task({ ...merge, id: "nothing later", setup: `${HISTORY}; echo bug >code` }),
    task({ ...merge, id: "sound", solution: "echo FIX >code" }),
    task({ ...merge, id: "broken", solution: "true" }),
  ];
  const { folder, tasksPath } = await prepareRun(tasks, () => "");
  expect(await cli(["check", "--tasks", tasksPath, "--repeats", "1"], { cwd: folder })).toMatchObject({ code: 1 });
  const bad = readFileSync(join(folder, "bad-tasks.jsonl"), "utf8").trim().split("\n").map(JSON.parse);
  expect(bad.map(({ id, status }) => `${id}: ${status}`)).toEqual([
    "merge: needs_history",
    "delete: needs_history",
    "no solution: needs_history",
    "broken: broken",
  ]);
});
