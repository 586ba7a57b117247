import { readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { replay } from "../../../src/index.js";
import { cli, exported, prepareRun, startCli } from "../../support/cli.js";
import { bash } from "../../support/model.js";
import { startService } from "../../support/rollouts.js";
import { nodeAgent, openSandbox, replies, task } from "../../support/runner.js";
import { jsonl } from "../../support/scratch.js";
import { inTerminal, tryShell } from "../../support/terminal.js";

/** Runs one episode, and then takes its model away. */
async function recorded(fields, policy, flags = []) {
  const run = await prepareRun([task(fields)], policy);
  const ran = await cli([...run.args, ...flags]);
  expect(ran.code, ran.stderr).toBe(0);
  rmSync(run.model, { recursive: true });
  const [{ episode_id: id }] = await exported(run.store);
  const options = { store: run.store, tasks: run.tasksPath };
  return { ...run, id, options, args: ["replay", id, "--store", run.store, "--tasks", run.tasksPath] };
}

const databasesIn = (store) =>
  readdirSync(store).flatMap((name) => (name.endsWith(".db") ? readFileSync(join(store, name), "base64") : []));

test("an episode plays again with no model, whole or in part, and a changed task or agent is refused", async () => {
  const policy = replies(bash("date -Ins"), bash("touch done"));
  const { args, engine, store, tasksPath, id, options } = await recorded({}, policy, ["--tool", "bash"]);
  const [calls, before] = [engine.calls.length, databasesIn(store)];

  const whole = await cli(args);
  expect(whole.stdout, whole.stderr).toBe(
    `Reply 1           matches: bash {"command": "date -Ins"}
Reply 2           matches but for noise: bash {"command": "touch done"}
Reply 3           matches: Done.
Matched           3 of 3 replies
Reward            1 (completed: the grader exited with 0)
Stored reward     1 (completed: the grader exited with 0)
`.replaceAll('": "', '":"'),
  );
  expect(whole.code).toBe(0);
  expect(await replay(id, { ...options, turn: 1 })).toMatchObject({
    turns: [{ number: 1 }],
    divergence: null,
    ending: null,
  });
  expect([engine.calls.length, databasesIn(store)]).toEqual([calls, before]);

  const refusal = (more, episode = id) => replay(episode, { ...options, ...more }).then(JSON.stringify, String);
  expect(await refusal({}, "other")).toContain('--store has no episode "other"');
  expect(await refusal({ turn: 4 })).toContain("it has 3 replies, so 4 cannot be replayed");
  expect(await refusal({ tasks: undefined })).toContain('give the --tasks that have "t"');
  expect(await refusal({ agent_command: "true" })).toContain("its run had another agent, builtin");
  const edit = (fields) => writeFileSync(tasksPath, jsonl([task(fields)]));
  edit({ id: "u" });
  expect(await refusal()).toContain('--tasks has no task "t"');
  edit({ replay_safe: false });
  expect(await refusal()).toContain("replay_safe: false");
  edit({ setup: "mkdir done", grader: { kind: "command", command: "test -f done" } });
  expect(await refusal()).toContain("its task's prompt, files or setup have changed");
  const changed = await cli([...args, "--allow-changes"]);
  expect([changed.code, changed.stdout]).toEqual([1, expect.stringMatching(/Diverged .* reply 3: .*files differ/)]);
});

test("a divergence is found in the files too, also at the stop, and a shell opens there", async () => {
  const { args, id, options } = await recorded({}, replies(bash("head -c 8 /dev/urandom >done")));
  const divergence = "the replay diverged at reply 2: the work folder's files differ from the recorded ones: done";
  expect(await replay(id, { ...options, turn: 1 })).toMatchObject({ divergence, ending: null });

  const { child, ended } = startCli([...args, "--shell"]);
  child.stdin.end("wc -c done >/dev/stderr");
  const { code, stdout, stderr } = await ended;
  expect([code, stdout], stderr).toEqual([1, expect.stringMatching(/\n8 done\nMatched +1 of 2 replies\n/)]);
  expect(stdout).toContain(divergence);
});

test("in a terminal, the shell is where the agent was after that reply, beside what it left running", async () => {
  const server = `python3 -m http.server 8123 --bind 127.0.0.1 >/dev/null 2>&1 & echo 1 >first`;
  const policy = replies(bash(server), bash("touch done"));
  const { args } = await recorded({ activate: "export COLOUR=green" }, policy);
  const { type, sees, resize, ended } = inTerminal([...args, "--turn", "1", "--shell"]);
  await sees("sandbox:/workspace");
  type(
    'echo "$COLOUR in $PWD has $(ls)," $(stty size); until (exec 3<>/dev/tcp/127.0.0.1/8123); do sleep 1; done; echo serv""ed\r',
  );
  await sees(/green in \/workspace has first, 30 100.*served/s);
  resize();
  type('until [ "$(stty size)" = "50 132" ]; do sleep 0.1; done; echo re""sized; sleep 600\r');
  await sees("resized");
  type("\x03");
  await sees(/resized.*sandbox:\/workspace/s);
  type("exit\r");
  const { code, stdout } = await ended;
  expect([code, stdout]).toEqual([
    0,
    expect.stringMatching(/1 of 3 replies, up to --turn\s+Reward +not graded.*modes kept: True/s),
  ]);
});

test("where there is no script, Python makes the terminal", async () => {
  const { sandbox, sh } = await openSandbox({ privatePaths: ["/usr/bin/script"] });
  expect((await sh("script -V")).exitCode).not.toBe(0);
  expect(await tryShell(sandbox, (await sh("id -u")).stdout.trim())).toBe(true);
});

test("a task's steps are played in turn, and a stop can lie between two", async () => {
  const grader = { kind: "reward_file", command: "echo 0.5 >/logs/verifier/reward.txt" };
  const fields = { writable: ["/tests", "/logs"], grader, steps: [{ name: "one" }, { name: "two", prompt: "Go on." }] };
  const { id, options } = await recorded(fields, () => "Done.");
  expect(await replay(id, options)).toMatchObject({ replies: 2, divergence: null, ending: { reward: 0.5 } });
  expect(await replay(id, { ...options, turn: 1 })).toMatchObject({
    turns: { length: 1 },
    divergence: null,
    ending: null,
  });
});

test("a trainer's episode needs only its id, beside the server, and its budget ends it as it did", async () => {
  const { submit, wait, store } = await startService();
  await submit("g", { n: 1, limits: { turns: 1 } });
  await wait("g");
  const { ending, stored, notes } = await replay("g-0", { store });
  expect([ending, notes]).toEqual([stored, []]);
  expect(ending).toMatchObject({ outcome: "budget_exhausted", reward: 1 });
});

test("a call that was too long is refused again, and a recorded prompt's count is exact", async () => {
  const command = nodeAgent(`const messages = [{ role: "user", content: "hi" }];
const counted = await fetch(base + "/messages/count_tokens", { method: "POST", body: JSON.stringify({ messages }) });
const refused = await call([{ role: "user", content: "x".repeat(9000) }]);
fs.writeFileSync("done", "");
await (await call(messages)).text();
await ask(JSON.stringify([await counted.json(), (await refused.json()).error.code]));`);
  const { id, options, engine } = await recorded({}, () => "Done.", [
    "--agent-command",
    command,
    "--context-length",
    "4000",
  ]);
  expect(engine.calls).toHaveLength(2);
  expect(await replay(id, options)).toMatchObject({
    divergence: null,
    ending: { reward: 1 },
    notes: [expect.stringMatching(/refused as too long.*: 1$/)],
  });
});
