import { execFile } from "node:child_process";
import { join } from "node:path";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { readEpisodes } from "../../../src/index.js";
import { BIN, cli, exported, prepareRun } from "../../support/cli.js";
import { assistant, startTestGateway, user } from "../../support/gateway.js";
import { bash } from "../../support/model.js";
import { gradedBy, replies, task } from "../../support/runner.js";
import { scratch } from "../../support/scratch.js";
import { startRunner, storeFlags } from "../../support/stores.js";

async function show(store, ...args) {
  const { code, stdout, stderr } = await cli(["show", ...args, ...storeFlags(...[store].flat())]);
  expect(code, stderr).toBe(0);
  return stdout;
}

const refusal = (text) => ({ code: 2, stdout: "", stderr: expect.stringContaining(text) });

test("the cause comes first, and then the transcript, the diff and the grader's log", async () => {
  const tasks = [
    task({ id: "wrong", ...gradedBy("printf '\\033[31mno file done\\033[0m\\r\\n'; exit 3") }),
    task({ id: "silent" }),
    task({ id: "broken", setup: "echo fetching; echo 'no such package' >&2; exit 7" }),
  ];
  const { args, store } = await prepareRun(tasks, replies(bash("mkdir -p build; echo 1 >dome; echo '== Diff'")));
  await cli([...args, "--retries", "1"]);
  const ids = Object.fromEntries((await exported(store)).map((each) => [each.task_id, each.episode_id]));

  const wrong = await show(store, ids.wrong);
  expect(wrong.split("\n").slice(0, 4)).toEqual([
    "Cause             completed, reward 0. The agent finished, and its work was graded.",
    "Verdict           the grader exited with 3",
    "Grader's log      no file done",
    `Episode           ${ids.wrong}, attempt 1 of 1`,
  ]);
  expect(wrong).toMatch(/\nassistant \(reply 1, \d+ tokens\):\n {2}\[call\] bash .*dome.*\ntool:\n {2}== Diff\n/);
  expect(wrong.match(/^== .*/gm).slice(0, 3)).toEqual(["== Transcript", "== Diff", "== Grader's log"]);
  expect(wrong).toContain(
    "  +++ b/dome\n  @@ -0,0 +1,1 @@\n  +1\n  new folder build\n\n== Grader's log\n  no file done\n",
  );

  expect(wrong).toMatch(/^Sampling +temperature 1, .*max_tokens unset/m);
  expect(await show(store, ids.silent)).toMatch(/^Grader's log +The grader printed nothing.*\n +test -f done$/m);

  const broken = await show(store, ids.broken);
  expect(broken).toMatch(
    /^Cause +setup_failed, no reward\..*\nDetail +setup exited with 7: fetching\s+no such package\n/,
  );
  expect(broken).toMatch(/attempt 2 of 2\nOther attempts +1: setup_failed, no reward: setup exited with 7/);
  expect(broken).toContain("== Transcript\nThe model gave no reply.\n\n== Diff\nNone was kept.");
  expect(await show(store, "--max-reward", "0", "--task", "wrong", "--task", "broken")).toMatch(
    new RegExp(
      `^Episode +Task +Outcome +Reward +Detail\n${ids.wrong} +wrong +completed +0 +the grader exited with 3\n$`,
    ),
  );
});

test("an agent that never called the model explains itself in its own log", async () => {
  const { args, store } = await prepareRun([task()], replies());
  await cli([...args, "--retries", "0", "--agent-command", "seq 300; echo 'no module named openai'; exit 1"]);
  const [{ episode_id: id }] = await exported(store);
  expect(await show(store, id)).toMatch(
    /\nAgent's log +\[291 lines left out.*\n +292\n[\d\s]+no module named openai\n/,
  );
});

test("an id can be cut short, and one that fits nothing or too much says what there is", async () => {
  const gateway = await startTestGateway();
  const { store, play, begin, ledger } = startRunner(gateway.folder);
  for (const id of ["abc-0", "abc-1", "abc-10", "xyz-0"]) await play(id, gateway);
  await play("xyz-0", gateway, { reward: null });
  const { session } = await begin("running-0", gateway);

  const episodeOf = async (...args) => (await show(store, ...args)).match(/^Episode +(.*)/m)[1];
  expect(
    await Promise.all([["abc-1"], ["a-0"], ["x"], ["x", "--attempt", "1"]].map((args) => episodeOf(...args))),
  ).toEqual(["abc-1, attempt 1 of 1", "abc-0, attempt 1 of 1", "xyz-0, attempt 2 of 2", "xyz-0, attempt 1 of 2"]);
  expect(await show(store, session.session_id)).toMatch(
    /^Cause +It has not ended.*running-0.*\nuser:\n {2}do running-0/s,
  );
  const refused = [
    [["abc"], "It is short for:\n  abc-0\n  abc-1\n  abc-10\n"],
    [["%"], 'has no episode "%". rollcage show lists'],
    [[""], 'has no episode ""'],
    [["t"], "That is a task"],
    [["x", "--attempt", "3"], "the last attempt at xyz-0 is 2"],
    [["--task", "u"], 'no episode of a task "u"'],
  ];
  expect(await Promise.all(refused.map(([args]) => cli(["show", ...args, "--store", store])))).toMatchObject(
    refused.map(([, said]) => refusal(said)),
  );
  ledger.close();
  expect(await show(store, "running-0")).toMatch(/^Cause +runner_lost, no reward/);
  const recipe = join(scratch({ "r.yaml": `store: ${store}` }), "r.yaml");
  expect((await cli(["show", recipe])).stdout.match(/^\w+-\d+/gm).join()).toBe("abc-0,abc-1,abc-10,xyz-0,running-0");
});

test("a branch is shown from where it parts, in a session that no runner opened", async () => {
  const { script, session: open, folder } = await startTestGateway();
  script("First.", "Dropped.", "Kept.");
  const session = await open();
  const history = [user("Example?"), assistant("Example."), user("go")];
  history.push(await session.chat(history));
  await session.chat([...history, user("one way")]);
  await session.chat([...history, user("another")]);
  await session.finalize();

  const [facts, main, branch] = (await show(folder, session.session_id)).split("\n\n");
  expect(facts).toMatch(/^Cause +no reward\. No runner/);
  expect(main).toMatch(/\(written by the agent\):\n {2}Example\..*reply 1.*First\..*another.*reply 3.*Kept\.$/s);
  expect(branch).toMatch(
    /^== Other conversation: branch, after reply 1.*\nuser:\n {2}one way\n.*reply 2.*\n {2}Dropped\.\n$/,
  );
});

test("a separate gateway's store is asked for, and long texts are cut unless they are wanted whole", async () => {
  const gateway = await startTestGateway();
  const { store, play } = startRunner();
  const log = `${"x".repeat(1e6)}\n${Array.from({ length: 100_000 }, (_, at) => `line ${at}`).join("\n")}`;
  await play("g-0", gateway, { log });

  const alone = await show(store, "g-0");
  expect(alone).toContain(`It is in the store of the gateway at ${gateway.url}. Add a --store`);
  expect(alone).toMatch(/998000 characters left out.*line 8\n {2}\[99941 lines left out.*line 99999\n$/s);
  expect(alone.length).toBeLessThan(5000);
  const whole = await show([store, gateway.folder], "g-0", "--full");
  expect([whole.includes("user:\n  do g-0"), whole.includes(log.replaceAll("\n", "\n  "))]).toEqual([true, true]);
  expect(await cli(["show", "g-0", "--store", gateway.folder])).toMatchObject(
    refusal("add a --store for the runner's"),
  );

  const piped = ["-o", "pipefail", "-c", '"$@" | head -1', "-", process.execPath, BIN, "show", "g-0", "--full"];
  expect(await promisify(execFile)("bash", [...piped, "--store", store])).toMatchObject({
    stdout: expect.stringMatching(/^Cause.*\n$/),
    stderr: "",
  });
});

test("export and the library pick episodes and tasks by their whole ids", async () => {
  const gateway = await startTestGateway();
  const { store, play } = startRunner(gateway.folder);
  for (const id of ["g-0", "g-10"]) await play(id, gateway);
  const held = await gateway.session({ metadata: { task_id: 7, purpose: "eval" } });
  await held.finalize();

  const picked = async (options) => {
    const ids = [];
    for await (const each of readEpisodes({ store, ...options })) ids.push(each.episode_id ?? each.task_id);
    return ids;
  };
  expect(await picked({ episode: ["g-10", held.session_id] })).toEqual(["g-10", "7"]);
  expect(await picked({ task: "t" })).toEqual(["g-0", "g-10"]);
  expect(await picked({ task: "7", purpose: "eval" })).toEqual(["7"]);
  await expect(picked({ task: "u" })).rejects.toThrow('no episode of a task "u"');
  expect(await exported(store, "--episode", "g-0", "--task", "t")).toMatchObject([{ episode_id: "g-0" }]);
  expect(await cli(["export", "--store", store, "--episode", "g-1"])).toMatchObject(
    refusal('has no episode "g-1". It is short for:\n  g-10'),
  );
});
