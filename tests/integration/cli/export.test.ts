import { execFileSync, spawnSync } from "node:child_process";
import * as fs from "node:fs";
import { getPriority } from "node:os";
import { join } from "node:path";
import Database from "better-sqlite3";
import { parquetMetadata, parquetReadObjects } from "hyparquet";
import { describe, expect, onTestFinished, test } from "vitest";
import { Ledger } from "../../../runner/ledger/ledger.js";
import { BIN, cli, eventually, exported, startCli, startServe } from "../../support/cli.js";
import {
  admin,
  assistant,
  ok,
  openSession,
  post,
  results,
  startTestGateway,
  system,
  TOOLS,
  user,
} from "../../support/gateway.js";
import { bash, toolCall } from "../../support/model.js";
import { scratch } from "../../support/scratch.js";
import { endedWithCopy, largeStore } from "../../support/stores.js";

const FORMATS = ["jsonl", "parquet", "sft", "atif"];

/** A gateway, and a ledger in the same store or in `ledgerFolder`, filled as a runner would. */
async function startStore({ ledgerFolder, ...options } = {}) {
  const gateway = await startTestGateway(options);
  const store = ledgerFolder ?? gateway.folder;
  const ledger = new Ledger(store, "write");
  onTestFinished(() => ledger.close());
  let count = 0;

  async function episode(play, { run = "r1", name = null, purpose, outcome = "completed", reward = 1, spec } = {}) {
    const id = `e${count++}`;
    if (!ledger.run(run)) ledger.addRun(run, { name, purpose, model: "test", agent: { preset: "builtin" } });
    const key = ledger.begin(
      { id, runId: run, groupId: `g-${id}`, task: { id: "t" } },
      ledgerFolder ? gateway.url : null,
    );
    const session = await gateway.session({ ...spec, metadata: { episode_id: id } });
    ledger.setSession(key, session.session_id);
    await play(session);
    const result = { session: await endedWithCopy(session), warnings: [], stageMs: {}, agentResult: null, logs: {} };
    await ledger.finish(key, { ...result, outcome, reward, detail: "", rewardInfo: { reward } }, Boolean(ledgerFolder));
    return session.session_id;
  }
  return { ...gateway, store, episode };
}

const oneTurn = (session) => session.chat([user("go")]);

async function smallStore() {
  const { store, episode } = await startStore();
  await episode(oneTurn);
  await episode(oneTurn);
  return store;
}

function change(store, sql, ...values) {
  const db = new Database(join(store, "sessions.db"));
  db.prepare(sql).run(...values);
  db.close();
}

async function lines(store, format, ...flags) {
  const { code, stdout, stderr } = await cli(["export", "--store", store, "--format", format, ...flags]);
  expect(code, stderr).toBe(0);
  const parsed = stdout.split("\n").slice(0, -1);
  return { lines: parsed.map((line) => JSON.parse(line)), stdout, stderr };
}

async function parquet(store, ...flags) {
  const out = join(scratch(), "rows.parquet");
  const { code, stderr } = await cli(["export", "--store", store, "--format", "parquet", "--out", out, ...flags]);
  expect(code, stderr).toBe(0);
  const file = new Uint8Array(fs.readFileSync(out)).buffer;
  return { rows: await parquetReadObjects({ file }), metadata: parquetMetadata(file), stderr };
}

const refusal = (text) => ({ code: 2, stdout: "", stderr: expect.stringContaining(text) });

describe("filters", () => {
  async function mixedStore() {
    const { store, episode } = await startStore();
    await episode(oneTurn, { name: "first" });
    await episode(oneTurn, { outcome: "agent_failed", reward: 0 });
    await episode(oneTurn, { outcome: "sandbox_lost", reward: null });
    await episode(oneTurn, { run: "r2", name: "second", reward: -0.5 });
    await episode(oneTurn, { run: "r3", name: "held-out", purpose: "eval" });
    await episode(oneTurn, { run: "r4", name: "second", purpose: "eval" });
    return store;
  }

  test.each([
    ["", "e0 e1 e2 e3", "Left out 2 for evaluation"],
    ["--run r2 --run first", "e0 e1 e2 e3", "Left out 2 by --run"],
    ["--run held-out", "e4", "Wrote 1 episode."],
    ["--run second", "e3", "Left out 1 for evaluation"],
    ["--run r4", "e5", "Left out 5 by --run"],
    ["--run r4 --purpose train", "", "Left out 1 by --purpose"],
    ["--purpose eval", "e4 e5", "Left out 4 by --purpose"],
    ["--purpose all --min-reward 1", "e0 e4 e5", "Left out 3 by --min-reward"],
    ["--outcome agent_failed --outcome sandbox_lost", "e1 e2", "Left out 2 by --outcome"],
    ["--max-reward 0", "e1 e3", "Left out 2 by --max-reward"],
    ["--min-reward -0.25 --max-reward 0", "e1", "Left out 2 by --min-reward"],
  ])("%j gives %j", async (flags, ids, said) => {
    const result = await lines(await mixedStore(), "jsonl", ...flags.split(" ").filter(Boolean));
    expect(result.lines.map((line) => line.episode_id).join(" ")).toBe(ids);
    expect(result.stderr).toContain(said);
  });

  test("bad ones are refused with the cause, and audit covers evaluation too", async () => {
    const store = await mixedStore();
    for (const [flags, said] of [
      ["--run frist", "r1  first  test  train\n  r2  second"],
      ["--outcome complete", '"completed"|"agent_failed"'],
      ["--min-reward high", "--min-reward: must be a finite number"],
      ["--min-reward 1 --max-reward 0", "is more than --max-reward"],
      ["--format sft --logs", "--logs needs --format jsonl"],
      ["--per-turn", "--per-turn needs --format sft"],
    ])
      expect(await cli(["export", "--store", store, ...flags.split(" ")])).toMatchObject(refusal(said));
    expect((await cli(["audit", "--store", store])).stdout).toContain("Audit passed: 6 episodes");
  });

  test("no turn is read for an episode that is left out", async () => {
    const { store, episode } = await startStore();
    await episode(oneTurn);
    change(store, "UPDATE turns SET reply = 'damaged' WHERE session_id = ?", await episode(oneTurn, { reward: 0 }));
    expect(await exported(store, "--min-reward", "1")).toMatchObject([{ episode_id: "e0", purpose: "train" }]);
    expect((await cli(["export", "--store", store])).code).toBe(1);
  });

  test("a session with no runner takes its purpose from its metadata", async () => {
    const gateway = await startTestGateway();
    await (await gateway.session({ metadata: { purpose: "eval" } })).finalize();
    expect(await exported(gateway.folder)).toEqual([]);
    expect(await exported(gateway.folder, "--purpose", "all")).toMatchObject([{ purpose: "eval" }]);
  });
});

/** An example from the agent, two calls answered out of order, and then two replies to the same history. */
async function branchingStore() {
  const started = await startStore();
  const calls = `${bash("ls")}\n${toolCall("bash", '{"b": 1.0,\n"2": 12345678901234567890}')}`;
  started.script(`<think>\nHm.\n</think>\n\nLooking.\n${calls}`, "Dropped.", "Done.");
  await started.episode(async ({ chat }) => {
    const opening = [system("Be brief."), user("Example?"), assistant("Example."), user("go")];
    const reply = await chat(opening);
    const history = [...opening, reply, ...results(reply, "first", "half \ud83d").reverse()];
    await chat(history);
    await chat(history);
  });
  return started;
}

describe("parquet", () => {
  test("a row holds every field of its trajectory and its episode, exactly", async () => {
    const { store, episode, script } = await branchingStore();
    const logprobs = [-0.1 - 0.2, -5e-324, -1 / 3];
    const tamper = (events) => {
      for (const [at, each] of logprobs.entries()) events[at].choices[0].logprobs.token_logprobs = [each];
    };
    script({ text: "ab", tamper });
    await episode(oneTurn, { reward: 0.1, spec: { sampling: { top_k: 2 ** 40, max_tokens: 9 } } });
    await episode(async () => {}, { outcome: "setup_failed", reward: null });

    const { rows, stderr } = await parquet(store);
    const absent = {
      forked_from: null,
      metadata: null,
      replica_spans: null,
      routed_experts: null,
      images: null,
      image_files: null,
    };
    const expected = (await exported(store)).flatMap(({ trajectories, has_tokens, ...fields }) =>
      trajectories.map((row) => ({ ...absent, ...fields, ...row })),
    );
    const decode = (key, value) => {
      if (/^(reward_info|(min_|max_)?version)$/.test(key)) return JSON.parse(value ?? "null");
      return typeof value === "bigint" ? Number(value) : (value ?? null);
    };
    expect(JSON.parse(JSON.stringify(rows, decode))).toEqual(expected);
    expect(rows.map(({ kind }) => kind)).toEqual(["branch", "main", "main"]);
    expect(rows[2].response_logprobs).toEqual(logprobs);
    expect(stderr).toContain("Left out 1 with no rows");
  });

  test("a version comes back as the number, string or null that it was", async () => {
    const { store, episode, url } = await startStore();
    await episode(async ({ chat }) => {
      const history = [user("go")];
      for (const version of [null, 3, "3", "null"]) {
        if (version !== null) await ok(post(`${url}/weights/resume`, { version }, admin));
        history.push(await chat(history), user("on"));
      }
    });
    const [{ version_spans: spans }] = (await parquet(store)).rows;
    expect(spans.map(({ version }) => version ?? null)).toEqual([null, "3", '"3"', '"null"']);
  });

  test("an empty result is a file with the same columns", async () => {
    const store = await smallStore();
    const [empty, full] = [await parquet(store, "--min-reward", "2"), await parquet(store)];
    expect([empty.rows, empty.metadata.schema]).toEqual([[], full.metadata.schema]);
  });

  test("it does not go to a terminal", async () => {
    const store = await smallStore();
    const inTerminal = "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))";
    for (const out of [[], ["--out", "/dev/tty"]]) {
      const command = [process.execPath, BIN, "export", "--store", store, "--format", "parquet", ...out];
      const { status, stdout } = spawnSync("python3", ["-c", inTerminal, ...command], { encoding: "utf8" });
      expect([status, stdout]).toEqual([2, expect.stringMatching(/^rollcage: .* would go to a terminal/)]);
    }
  });
});

describe("sft", () => {
  const weights = (messages) =>
    messages.flatMap(({ content, weight }) => (weight === undefined ? [] : [[content, weight]]));

  test("messages are those that the policy saw, and each reply has weight in one example", async () => {
    const { lines: examples, stdout, stderr } = await lines((await branchingStore()).store, "sft");
    expect(examples.map(({ messages }) => weights(messages).join(" "))).toEqual([
      "Example.,0 Looking.,0 Dropped.,1",
      "Example.,0 Looking.,1 Done.,1",
    ]);
    const { messages, ...rest } = examples[1];
    const [first, second] = messages[4].tool_calls;
    expect(messages.slice(4, 7)).toMatchObject([
      { reasoning_content: "Hm.", tool_calls: [{ function: { name: "bash", arguments: { command: "ls" } } }, {}] },
      { role: "tool", content: "first", tool_call_id: first.id },
      { role: "tool", content: "half \ufffd", tool_call_id: second.id },
    ]);
    expect(rest).toMatchObject({ tools: TOOLS, kind: "main", episode_id: "e0", truncated: false });
    expect(stdout).toContain('"arguments":{"b":1.0,"2":12345678901234567890}');
    expect(stdout).toContain('"reward":1.0,');
    expect(stderr).toContain("2 of them hold assistant messages that are only context");
  });

  test("--per-turn makes each reply a completion once", async () => {
    const { lines: examples, stderr } = await lines((await branchingStore()).store, "sft", "--per-turn");
    expect(examples.map(({ prompt, completion }) => [prompt.length, ...weights(completion).flat()])).toEqual([
      [7, "Dropped.", 1],
      [4, "Looking.", 1],
      [7, "Done.", 1],
    ]);
    expect(stderr).not.toContain("Warning");
  });

  test("a turn that starts a new root has its history once, as context", async () => {
    const { store, episode, script } = await startStore({ settings: { reasoningHistory: "template" } });
    script("<think>\nHm.\n</think>\n\nOne.", "Two.");
    const more = { chat_template_kwargs: { mood: "calm" } };
    await episode(async ({ chat }) => chat([user("go"), await chat([user("go")], more), user("on")], more));
    const { lines: examples } = await lines(store, "sft");
    expect(examples.map(({ messages }) => weights(messages).join(" "))).toEqual(["One.,1", "One.,0 Two.,1"]);
    expect(examples[1]).toMatchObject({ messages: { length: 4 }, chat_template_kwargs: { mood: "calm" } });
  });

  test("no example teaches a reply that a token limit cut short", async () => {
    const { store, episode, script } = await startStore();
    const cut = { text: "Tw", finish: "length" };
    script("One.", cut, "Three.", cut);
    await episode(async ({ chat }) => {
      const messages = [user("go")];
      for (let turn = 0; turn < 3; turn++) messages.push(await chat(messages), user("on"));
    });
    await episode(oneTurn);
    const whole = await lines(store, "sft");
    expect(whole.lines).toMatchObject([{ messages: [{ content: "go" }, { content: "One." }], truncated: true }]);
    expect(whole.stderr).toMatch(/no example trains: 1\..*Left out 1 with no whole reply/s);
    const { lines: turns } = await lines(store, "sft", "--per-turn");
    expect(turns.map(({ completion: [{ content }] }) => content)).toEqual(["One.", "Three."]);
  });

  test("a failure is left out unless asked for, and a session that nobody graded is kept", async () => {
    const { store, episode, session } = await startStore();
    await episode(oneTurn, { outcome: "grader_failed", reward: null });
    const [ungraded, failed, lost] = [
      await session(),
      await session(),
      await session({ metadata: { episode_id: "x" } }),
    ];
    await ok(post(failed.reward_info_url, { reward_info: { reward: null } }));
    for (const each of [ungraded, failed, lost]) await oneTurn(each).then(each.finalize);
    expect(await lines(store, "sft")).toMatchObject({
      lines: [{ session_id: ungraded.session_id, reward: null }],
      stderr: expect.stringContaining("Left out 3 with a null reward"),
    });
    expect((await lines(store, "sft", "--outcome", "grader_failed")).lines).toMatchObject([{ episode_id: "e0" }]);
  });
});

describe("atif", () => {
  test("each reply's step has the ids and logprobs of its engine call, in one document", async () => {
    const { store, calls } = await branchingStore();
    const [main, ...more] = (await lines(store, "atif")).lines;
    const [branch] = main.subagent_trajectories;
    const sampled = ({ steps }) =>
      steps.flatMap(({ metrics: m }) => (m ? [[m.prompt_token_ids, m.completion_token_ids, m.logprobs]] : []));
    const [looking, dropped, done] = calls.map(({ prompt, ids, logprobs }) => [prompt, ids, logprobs]);
    expect([sampled(main), sampled(branch), more]).toEqual([[looking, done], [dropped], []]);

    const [first, second] = main.steps[4].tool_calls;
    expect(main).toMatchObject({
      agent: { name: "builtin", model_name: "test", tool_definitions: TOOLS },
      extra: { episode_id: "e0", reward: 1, outcome: "completed", kind: "main", logprobs_mode: "raw_logprobs" },
      steps: [
        { step_id: 1, source: "system" },
        { source: "user" },
        { source: "agent", message: "Example.", is_copied_context: true },
        { source: "user", message: "go" },
        {
          reasoning_content: "Hm.",
          tool_calls: [{ function_name: "bash", arguments: { command: "ls" } }, {}],
          observation: {
            results: [
              { source_call_id: first.tool_call_id, content: "first" },
              { source_call_id: second.tool_call_id },
            ],
          },
        },
        { step_id: 6, message: "Done.", metrics: { extra: { version_spans: [{ start: 0, end: done[1].length }] } } },
      ],
    });
    expect(branch).toMatchObject({ extra: { kind: "branch" }, final_metrics: { total_completion_tokens: 9 } });
    expect(branch.steps[4].is_copied_context).toBe(true);
  });

  test("a result that answers no call of the step before it is kept, without a reference", async () => {
    const { store, episode } = await startStore();
    await episode(({ chat }) => chat([user("go"), { role: "tool", tool_call_id: "gone", content: "late" }]));
    const [{ steps }] = (await lines(store, "atif")).lines;
    expect(steps[0].observation).toEqual({ results: [{ content: "late", extra: { tool_call_id: "gone" } }] });
  });
});

test("a hosted API's session has messages, and no tokens", async () => {
  const upstream = await startTestGateway();
  const store = scratch();
  const api = ["--engine-kind", "openai", "--engine", (await upstream.session()).base_url, "--model", "big"];
  const session = await openSession((await startServe([...api, "--store", store])).url);
  upstream.script(bash("ls"), "Done.");
  const reply = await session.chat([user("go")]);
  await session.chat([user("go"), reply, ...results(reply)]);
  await session.finalize();

  const [{ messages }] = (await lines(store, "sft")).lines;
  const { id } = upstream.store.turns(upstream.store.sql("SELECT id FROM sessions").get().id)[0].reply.toolCalls[0];
  expect(messages).toMatchObject([
    {},
    { content: "", tool_calls: [{ id }] },
    { tool_call_id: id },
    { content: "Done." },
  ]);
  const [{ steps }] = (await lines(store, "atif")).lines;
  expect(steps[2].metrics).toEqual({ prompt_tokens: upstream.calls[1].prompt.length, completion_tokens: 6 });
  expect(await parquet(store)).toMatchObject({ rows: [], stderr: expect.stringContaining("1 from a hosted API") });
});

test("a runner's store gives the rows of a separate gateway, and says where the messages are", async () => {
  const { store, episode } = await startStore({ ledgerFolder: scratch() });
  await episode(oneTurn);
  expect((await parquet(store)).rows).toMatchObject([{ episode_id: "e0" }]);
  for (const format of ["sft", "atif"])
    expect(await cli(["export", "--store", store, "--format", format])).toMatchObject(refusal("separate gateway"));
});

describe("--out", () => {
  const exportTo = (store, out, options) => cli(["export", "--store", store, "--out", out], options);
  const contents = (folder) =>
    fs.readdirSync(folder).map((name) => [name, fs.readFileSync(join(folder, name), "utf8")]);

  test("a file is replaced through its link, and keeps its mode", async () => {
    const [store, folder] = [await smallStore(), scratch({ real: "old" })];
    fs.chmodSync(join(folder, "real"), 0o600);
    fs.symlinkSync("real", join(folder, "link"));
    expect((await exportTo(store, "link", { cwd: folder })).code).toBe(0);
    const { stdout } = await lines(store, "jsonl");
    expect(Object.fromEntries(contents(folder))).toEqual({ link: stdout, real: stdout });
    expect(fs.statSync(join(folder, "real")).mode & 0o777).toBe(0o600);
  });

  test.each(FORMATS)("a failed %s export leaves the earlier file, and nothing else", async (format) => {
    const [store, folder] = [await smallStore(), scratch({ out: "old" })];
    change(store, "UPDATE turns SET reply = 'damaged' WHERE rowid = 2");
    const { code, stderr } = await cli(["export", "--store", store, "--format", format, "--out", join(folder, "out")]);
    expect([code, contents(folder)]).toEqual([1, [["out", "old"]]]);
    expect(stderr).toMatch(/^rollcage: .*JSON\n$/);
  });

  test("so does an interrupted one", async () => {
    const [store, folder] = [await largeStore(60), scratch({ out: "old" })];
    const { child, ended } = startCli(["export", "--store", store, "--format", "atif", "--out", join(folder, "out")]);
    await eventually(() => expect(fs.readdirSync(folder)).toHaveLength(2));
    child.kill("SIGINT");
    expect(await ended).toMatchObject({ code: 1, stderr: expect.stringMatching(/Interrupted.\n$/) });
    expect(contents(folder)).toEqual([["out", "old"]]);
  });

  test("the store's own files, and places that cannot be written, are refused", async () => {
    const [store, folder] = [await smallStore(), scratch()];
    fs.symlinkSync(join(store, "ledger.db"), join(folder, "link"));
    for (const out of [join(store, "sessions.db-wal"), join(store, "admin.key"), join(folder, "link")])
      expect(await exportTo(store, out)).toMatchObject(refusal("a file of the store itself"));
    expect(await exportTo(store, folder)).toMatchObject(refusal("is a folder"));
    expect(await exportTo(store, join(folder, "missing/out"))).toMatchObject(refusal("--out: ENOENT"));
    expect((await exportTo(store, join(store, "episodes.jsonl"))).stderr).toContain("Wrote 2 episodes");
  });

  test("a descriptor and a FIFO are written in place", async () => {
    const [store, folder] = [await smallStore(), scratch({ log: "earlier\n" })];
    const { stdout } = await lines(store, "jsonl");
    expect(await exportTo(store, "/dev/stdout")).toMatchObject({ code: 0, stdout });

    const script = `"$@" /dev/stdout >>log && "$@" /dev/fd/7 7>>log && mkfifo pipe && { "$@" pipe & cat pipe >>log; wait $!; }`;
    const command = [process.execPath, BIN, "export", "--store", store, "--out"];
    execFileSync("sh", ["-c", script, "sh", ...command], { cwd: folder, stdio: "pipe" });
    expect(fs.readFileSync(join(folder, "log"), "utf8")).toBe(`earlier\n${stdout.repeat(3)}`);
    expect(fs.statSync(join(folder, "pipe")).isFIFO()).toBe(true);
  });

  test("a reader that leaves early is no failure", async () => {
    const { child, ended } = startCli(["export", "--store", await largeStore(5)]);
    child.stdout.once("data", () => child.stdout.destroy());
    expect(await ended).toMatchObject({ code: 0, stderr: "" });
  });
});

test("an export runs at a lower priority than the process that starts it", async () => {
  const { store } = await startStore();
  const tell = join(
    scratch({ "tell.cjs": 'process.on("exit", () => console.error("priority", require("os").getPriority()))' }),
    "tell.cjs",
  );
  const { stderr } = await cli(["export", "--store", store], { env: { NODE_OPTIONS: `--require ${tell}` } });
  expect(stderr).toContain(`priority ${Math.min(getPriority() + 10, 19)}\n`);
});
