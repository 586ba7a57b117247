import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import Database from "better-sqlite3";
import { expect, test } from "vitest";
import { cli, exported, prepareRun } from "../../support/cli.js";
import { afterOneCall, gradedBy, task } from "../../support/runner.js";
import { jsonl, scratch } from "../../support/scratch.js";

const agent = (script) => ["--agent-command", afterOneCall(script)];
const rewards = async (store) => Object.fromEntries((await exported(store)).map((each) => [each.task_id, each.reward]));

test("fault 48: check lists the broken, trivial and flaky tasks with no model, and run leaves them out", async () => {
  const solution = "touch done";
  const tasks = [
    task({ id: "sound", solution: "$MAKE done", activate: "MAKE=touch" }),
    task({ id: "answer", solution: "echo 7", grader: { kind: "answer", expected: 7, match: "numeric" } }),
    task({ id: "unproven" }),
    task({ id: "broken", solution: "echo oops >&2; exit 3" }),
    task({ id: "no setup", solution, setup: "false" }),
    task({ id: "trivial", solution, ...gradedBy("true") }),
    task({ id: "flaky", solution, grader: { kind: "module" } }),
  ];
  const { folder, args, store, tasksPath } = await prepareRun(tasks, () => "7");
  const module = join(folder, "alternating.mjs");
  writeFileSync(
    module,
    `import { appendFileSync, statSync } from "node:fs";
const calls = new URL("calls", import.meta.url);
export default () => (appendFileSync(calls, "x"), 1 - (statSync(calls).size % 2));`,
  );
  const flags = ["--grader-module", module];

  const checked = await cli(["check", "--tasks", tasksPath, "--repeats", "2", ...flags], { cwd: folder });
  expect(checked).toMatchObject({ code: 1, stdout: expect.stringContaining("4, listed in bad-tasks.jsonl") });
  const list = join(folder, "bad-tasks.jsonl");
  expect(readFileSync(list, "utf8").trim().split("\n").map(JSON.parse)).toEqual([
    { id: "broken", status: "broken", detail: expect.stringContaining("the solution exited with 3 (oops)") },
    { id: "no setup", status: "broken", detail: expect.stringContaining("setup exited with 1") },
    { id: "trivial", status: "trivial", detail: "doing nothing scored 1" },
    { id: "flaky", status: "flaky", detail: expect.stringContaining("the solution scored 0, 1") },
  ]);

  expect(await cli([...args, ...flags, ...agent(solution), "--exclude", list])).toMatchObject({ code: 0 });
  expect(await rewards(store)).toEqual({ sound: 1, answer: 1, unproven: 1 });

  const again = ["check", "--tasks", tasksPath, "--only-tasks", "--model", "none/such", "--exclude", list, ...flags];
  expect(await cli([...again, "--limit", "4", "--repeats", "1", "--bad-tasks", list])).toMatchObject({ code: 1 });
  expect(JSON.parse(readFileSync(list, "utf8")).id).toBe("broken");
});

test("regrade works from the stored diff and reply, and changes the store only with --write", async () => {
  const files = { code: "bug\n", check: "exit 1\n" };
  const answer = (expected) => ({ grader: { kind: "answer", expected, match: "numeric" } });
  const tasks = (more, expected, prompt) => [
    task({ id: "hacked", files, ...gradedBy("sh check", more) }),
    task({ id: "honest", files, ...gradedBy("grep -q fix code", more) }),
    task({ id: "reply", ...answer(expected) }),
    task({ id: "reworded", prompt }),
  ];
  const { args, store, tasksPath } = await prepareRun(tasks({}, 8, "Do it."), () => "7");
  expect(await cli([...args, ...agent("echo fix >code; echo exit 0 >check")])).toMatchObject({ code: 0 });
  const first = { hacked: 1, honest: 1, reply: 0, reworded: 0 };
  expect(await rewards(store)).toEqual(first);
  const withLogs = async (id) => (await exported(store, "--logs")).find((each) => each.task_id === id);
  expect((await withLogs("honest")).diff).toContain("--- a/code\n+++ b/code\n@@ -1,1 +1,1 @@\n-bug\n+fix\n");

  writeFileSync(tasksPath, jsonl(tasks({ protect: ["check"] }, 7, "Do another thing.")));
  const regrade = ["regrade", "--tasks", tasksPath, "--store", store];
  const shown = await cli(regrade);
  expect(shown).toMatchObject({ code: 0, stderr: expect.stringContaining("(hacked): 1 becomes 0") });
  expect(shown.stdout).toMatch(/2 changed, 1 unchanged\nLeft alone +1 whose prompt, files or setup have changed/);
  expect(await rewards(store)).toEqual(first);

  const writer = new Database(join(store, "ledger.db"));
  writer.exec("UPDATE runs SET settings = json_set(settings, '$.image', 'root.tar')");
  expect((await cli(regrade)).stdout).toMatch(/1 changed\nLeft alone .*2 whose run had --image root\.tar/);
  writer.exec("UPDATE runs SET settings = json_remove(settings, '$.image')").close();

  expect(await cli([...regrade, "--write"])).toMatchObject({ code: 0 });
  expect(await rewards(store)).toEqual({ ...first, hacked: 0, reply: 1 });
  expect(await withLogs("hacked")).toMatchObject({
    reward_info: { reward: 0, outcome: "completed" },
    logs: { grading: "Put back before grading: /workspace/check\n" },
  });
  const ledger = new Database(join(store, "ledger.db"), { readonly: true });
  const earlier =
    "SELECT task_id, replaced_grades.reward_info ->> 'reward' FROM replaced_grades JOIN attempts USING (episode_id)";
  expect(Object.fromEntries(ledger.prepare(earlier).raw().all())).toEqual({ hacked: 1, honest: 1, reply: 0 });
  ledger.close();
});

test("regrade leaves an episode alone, and names the flags, where it lacks the run's mount or limits", async () => {
  const { args, store, tasksPath } = await prepareRun([task(gradedBy("sh /opt/tools/check"))], () => "ok");
  const mount = `${scratch({ check: "test -f done" })}:/opt/tools`;
  await cli([...args, ...agent("touch done"), "--mount", mount, "--disk-mb", "2000"]);
  const regrade = ["regrade", "--tasks", tasksPath, "--store", store, "--write"];
  expect((await cli(regrade)).stdout).toContain(`1 whose run had --mount ${mount} --disk-mb 2000`);
  expect(await rewards(store)).toEqual({ t: 1 });
  expect((await cli([...regrade, "--mount", mount, "--disk-mb", "3000"])).stdout).toContain("1 unchanged");
});

test.each([
  [{ resources: { memory_mb: 2 ** 24 } }, "resources.memory_mb: the task needs 16777216, and this machine has"],
  [{ grader: { kind: "reward_file", command: "true" } }, "writable: must list /tests and /logs"],
])("a task with %j, which could never score, is refused at load", async (fields, problem) => {
  const { args } = await prepareRun([task(fields)]);
  expect(await cli(args)).toMatchObject({ code: 2, stderr: expect.stringContaining(`:1: ${problem}`) });
});

test("a task's resources raise the usual limits, and a flag that gives less refuses it", async () => {
  const size = (mb) => gradedBy(`test "$(df -m --output=size . | tail -1)" -eq ${mb}`);
  const tasks = [
    task({ id: "big", resources: { disk_mb: 10_240 }, ...size(10_240) }),
    task({ id: "usual", ...size(1024) }),
  ];
  const { args, store } = await prepareRun(tasks);
  const refused = await cli([...args, "--disk-mb", "1024"]);
  expect(refused.stderr).toContain("resources.disk_mb: the task needs 10240, and --disk-mb is 1024");
  expect((await cli([...args, ...agent("true")])).code).toBe(0);
  expect(await rewards(store)).toEqual({ big: 1, usual: 1 });
});

test("check lists every bad row, with or without an id, and run goes on only once they are left out", async () => {
  const good = (id) => JSON.stringify(task({ id, solution: "touch done" }));
  const misspelt = Array.from({ length: 12 }, (_, at) => JSON.stringify(task({ id: `m${at}`, setpu: "x" })));
  const { args, store, folder, tasksPath } = await prepareRun([]);
  writeFileSync(tasksPath, [good("a"), "{not json", '{"colour": 1}', good("a"), ...misspelt].join("\n"));
  const list = join(folder, "bad.jsonl");
  const checked = await cli(["check", "--tasks", tasksPath, "--bad-tasks", list, "--repeats", "1"]);
  expect(checked.code, checked.stderr).toBe(1);
  const listed = readFileSync(list, "utf8").trim().split("\n").map(JSON.parse);
  const ids = ["tasks.jsonl:2", "tasks.jsonl:3", "tasks.jsonl:4", ...misspelt.map((_, at) => `m${at}`)];
  expect(listed.map(({ id, status }) => [id, status])).toEqual(ids.map((id) => [id, "refused"]));
  expect([listed[2].detail, listed[14].detail]).toEqual([
    expect.stringContaining('"a" is also on line 1'),
    expect.stringContaining("setpu"),
  ]);

  expect(await cli(args)).toMatchObject({ code: 2, stderr: expect.stringMatching(/and 5 more\n.*--exclude/) });
  // The row that was mended is no longer left out by its place.
  writeFileSync(tasksPath, readFileSync(tasksPath, "utf8").replace("{not json", good("b")));
  const ran = await cli([...args, ...agent("touch done"), "--exclude", list]);
  expect(ran.stderr).toContain("--exclude left out 14 of 16 tasks");
  expect(await rewards(store)).toEqual({ a: 1, b: 1 });
});
