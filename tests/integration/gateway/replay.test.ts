import { setTimeout as sleep } from "node:timers/promises";
import fc from "fast-check";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { Thread } from "../../../common/thread.js";
import { STATE_HEADER } from "../../../common/work-state.js";
import { trainedCalls } from "../../support/engine.js";
import {
  admin,
  ok,
  openSession,
  post,
  results,
  startTestGateway,
  system,
  TOOLS,
  user,
  weightsOf,
} from "../../support/gateway.js";
import { bash, textOf, toolCall } from "../../support/model.js";
import { postRecording, recordingOf, replayOf } from "../../support/replay.js";
import { refusal } from "../../support/rollouts.js";

const policy = (prompt) => bash(`step ${prompt.split("<|im_start|>assistant").length - 1}`);
const call_rules = [
  { label: "auxiliary", system: "Write a title" },
  { label: "subagent", system: "You help" },
];
const TITLE = [system("Write a title."), user("Go.")];
const helper = (name) => [system("You help."), user(name)];
const withFiles = (digit) => ({ headers: { [STATE_HEADER]: `${digit.repeat(32)};1;0;` } });

/** One call, and one more after each of these results. Gives the replies. */
async function converse(session, outputs, messages = [user("Go.")]) {
  const replies = [await session.chat(messages)];
  for (const output of outputs) {
    messages.push(replies.at(-1), ...results(replies.at(-1), output));
    replies.push(await session.chat(messages));
  }
  return replies;
}

async function recorded(outputs, { spec, ...options } = {}) {
  const gateway = await startTestGateway({ policy, ...options });
  const source = await gateway.session(spec);
  return { ...gateway, ...weightsOf(gateway.url), source, replies: await converse(source, outputs) };
}

const tokensOf = ({ prompt_ids, response_ids }) => [...prompt_ids, ...response_ids];
const reward = (session) => ok(post(session.reward_info_url, { reward_info: { reward: 1 } }));

describe("a resume", () => {
  test("gives the recorded replies for nothing, and trains them with the rest in one row", async () => {
    const gateway = await recorded(["a"]);
    await gateway.pause();
    await gateway.resume(7);
    const session = await replayOf(gateway, gateway.source);
    expect((await converse(session, ["a", "b"])).slice(0, 2)).toEqual(gateway.replies);
    expect((await session.status()).replay).toEqual({ replayed: 2, left: 0, divergence: null });
    const { rows, trained, oldest_resumes, replies } = await session.finish();
    expect([gateway.calls.length, trained, oldest_resumes, replies]).toEqual([3, [0, 1, 2], 0, 3]);
    expect(rows.map((row) => row.version_spans.map(({ version }) => version))).toEqual([[null, null, 7]]);
  });

  test("shows the model the recorded result, where the new one differs by noise", async () => {
    const gateway = await recorded(["3 passed in 0.12s"]);
    const session = await replayOf(gateway, gateway.source, { spec: { with_conversations: true } });
    await converse(session, ["3 passed in 0.57s", "b", "c"]);
    const { rows, trained, conversations } = await session.finish();
    expect([rows.length, trained]).toEqual([1, [0, 1, 2, 3]]);
    for (const seen of [textOf(tokensOf(rows[0])), JSON.stringify(conversations)])
      expect([seen.includes("0.12s"), seen.includes("0.57s")]).toEqual([true, false]);
  });

  test("compares long results on another thread, with the same verdicts", async () => {
    const log = (seconds, last = "") => `${`a test passed in 0.${seconds}s\n`.repeat(300)}${last}`;
    const gateway = await recorded([log(12), log(13)], { engineContext: 100_000 });
    const session = await replayOf(gateway, gateway.source);
    const asked = vi.spyOn(Thread.prototype, "ask");
    onTestFinished(() => asked.mockRestore());
    await expect(converse(session, [log(57), log(58, "1 failed")])).rejects.toThrow();
    expect((await session.status()).replay).toMatchObject({
      replayed: 2,
      divergence: expect.stringContaining("1 failed"),
    });
    expect(asked.mock.settledResults.map(({ value }) => value.value.difference === null)).toEqual([true, false]);
  });

  test("takes nothing from a recording that was stored only in part, and takes it whole when it comes again", async () => {
    const gateway = await recorded(["a", "b"]);
    const session = await gateway.session();
    vi.spyOn(gateway.store.replays, "begin").mockImplementationOnce(() => {
      throw new Error("database or disk is full");
    });
    expect((await postRecording(gateway.source, session)).status).toBe(500);
    expect(gateway.store.replays.waiting(session.session_id)).toEqual([]);
    await Promise.all([ok(postRecording(gateway.source, session)), ok(postRecording(gateway.source, session))]);
    expect(await converse(session, ["a", "b"])).toEqual(gateway.replies);
  });

  test("any chain of losses, on two gateways, gives the row of an unbroken session", async () => {
    const gateways = [await startTestGateway({ policy }), await startTestGateway({ policy })];
    const outputs = (count, seconds) => Array.from({ length: count - 1 }, (_, at) => `${at} passed in 0.${seconds}s`);
    const reaches = fc.array(fc.integer({ min: 1, max: 5 }), { minLength: 1, maxLength: 4 });
    const property = fc.asyncProperty(reaches, async (lostAfter) => {
      const sampled = () => gateways[0].calls.length + gateways[1].calls.length;
      const before = sampled();
      let session = null;
      for (const [at, count] of [...lostAfter, 6].entries()) {
        await session?.finalize();
        session = await (session ? replayOf(gateways[at % 2], session) : gateways[0].session());
        await converse(session, outputs(count, at + 1));
      }
      const { rows } = await session.finish({ cutShort: true });
      expect([sampled() - before, rows.map((row) => row.version_spans.length)]).toEqual([6, [6]]);
      const last = gateways[lostAfter.length % 2].calls.at(-1);
      expect(tokensOf(rows[0])).toEqual([...last.prompt, ...last.ids]);
    });
    await fc.assert(property, { seed: 19, numRuns: 10 });
  });

  test("goes on after the gateway has restarted in the middle of it", async () => {
    const first = await recorded(["a", "b"]);
    const session = await replayOf(first, first.source);
    const messages = [user("Go.")];
    const [reply] = await converse(session, [], messages);
    await first.close();
    const second = await startTestGateway({ policy, folder: first.folder });
    const base = session.base_url.replace(first.url, second.url);
    const call = { messages: [...messages, reply, ...results(reply, "a")], tools: TOOLS };
    const next = await ok(post(`${base}/chat/completions`, call));
    expect([next.choices[0].message, second.calls]).toEqual([first.replies[1], []]);
  });

  test("takes a reply's recorded time only at first, after a write, and after a start in the background", async () => {
    const gateway = await startTestGateway();
    const steps = [
      ["make && ls 2>&1 &>log", "a"],
      ["serve &", "a"],
      ["curl 'x?a=1&b=2'", "a"],
      ["touch b", "a"],
      ["ls", "b"],
    ];
    async function play(session) {
      const messages = [user("Go.")];
      for (const [command, files] of steps) {
        gateway.script({ text: bash(command), hold: sleep(40) });
        const reply = await session.chat(messages, withFiles(files));
        messages.push(reply, ...results(reply));
      }
      return steps.map((_, turn) => gateway.store.durationMs(session.session_id, turn));
    }
    const source = await gateway.session();
    const took = await play(source);
    const [session, startedAt] = [await replayOf(gateway, source), Date.now()];
    expect(await play(session)).toEqual([Math.min(took[0], 1000), 0, took[2], 0, Math.min(took[4], 1000)]);
    expect(Date.now() - startedAt).toBeGreaterThanOrEqual(took[2]);
  });

  test("lets a sub-agent begin, and the main agent go on, while another's replies wait", async () => {
    const spec = { call_rules };
    const gateway = await recorded([], { spec });
    await converse(gateway.source, ["a"], helper("A"));
    const session = await replayOf(gateway, gateway.source, { spec });
    await converse(session, ["started"]);
    await converse(session, [], helper("B"));
    await converse(session, ["a"], helper("A"));
    await reward(session);
    expect((await session.finish()).trained).toEqual([0, 1, 2, 3, 4]);
  });

  test("follows previous_response_id", async () => {
    const gateway = await startTestGateway({ policy: () => "Yes." });
    async function ask({ base_url }, ...inputs) {
      let id = null;
      for (const input of inputs)
        ({ id } = await ok(post(`${base_url}/responses`, { input, previous_response_id: id })));
    }
    const source = await gateway.session();
    await ask(source, "One?", "Two?");
    const session = await replayOf(gateway, source);
    await ask(session, "One?", "Two?", "Three?");
    expect(await session.finish()).toMatchObject({ rows: [{ num_turns: 3 }], trained: [0, 1, 2] });
  });

  test("takes sub-agents in another order, and side calls that come or stay away", async () => {
    const spec = { call_rules };
    const gateway = await recorded([], { spec });
    await gateway.source.chat(TITLE);
    await converse(gateway.source, ["a"], helper("A"));
    await converse(gateway.source, ["b"], helper("B"));

    const session = await replayOf(gateway, gateway.source, { spec });
    const messages = [user("Go.")];
    const [reply] = await converse(session, [], messages);
    await session.chat([system("Write a title."), user("Another.")]);
    await converse(session, ["b", "further"], helper("B"));
    await converse(session, ["a"], helper("A"));
    await session.chat([...messages, reply, ...results(reply)]);
    await reward(session);
    const { rows, trained } = await session.finish();
    expect([rows.map(({ kind }) => kind), trained]).toEqual([
      ["subagent", "subagent", "main"],
      [0, 2, 3, 4, 5, 7, 8],
    ]);
  });

  test("carries the budget over, and meets a refusal again", async () => {
    const spec = { limits: { turns: 3 } };
    const gateway = await recorded([], { spec, contextLength: 2000 });
    const huge = [user("x ".repeat(4000))];
    expect((await gateway.source.request(huge)).status).toBe(400);
    await converse(gateway.source, ["a"], [user("Again.")]);
    const session = await replayOf(gateway, gateway.source, { spec });
    await converse(session, []);
    expect((await session.request(huge)).status).toBe(400);
    await converse(session, ["a"], [user("Again.")]);
    expect(await refusal(session.request([user("More.")]))).toContain("budget_exhausted");
    expect((await session.finish()).trained).toEqual([0, 1, 2]);
  });

  test("ends before an error that the agent answered with a note", async () => {
    const gateway = await recorded([]);
    const [reply] = gateway.replies;
    const messages = [user("Go."), reply, ...results(reply, "a")];
    gateway.script({ status: 400 });
    expect((await gateway.source.request(messages)).ok).toBe(false);
    await gateway.source.chat([...messages, user("That failed.")]);
    const session = await replayOf(gateway, gateway.source);
    await converse(session, ["a"]);
    expect((await session.finish()).trained).toEqual([0, 3]);
  });

  test("is refused where a row would misstate its tokens", async () => {
    const gateway = await recorded(["a"]);
    const refused = async (spec, query, to = gateway) =>
      refusal(postRecording(gateway.source, await to.session(spec), query));
    expect(await refused({ sampling: { temperature: 0.5 } })).toMatch(/^409 .*another sampling/);
    expect(await refused({ limits: { turns: 1 } })).toMatch(/^409 .*past this session's budget/);
    expect(await refused({}, {}, await startTestGateway({ modelName: "other" }))).toMatch(/^409 .*another model/);
    await gateway.pause();
    await gateway.resume(1);
    expect(await refused({}, { max_staleness: 0 })).toMatch(/^409 .*too stale/);
    await replayOf(gateway, gateway.source, { max_staleness: 0, shift: 1 });
    expect(await refusal(postRecording(gateway.source, gateway.source))).toMatch(/^409 .*made calls already/);

    const session = await openSession(gateway.url);
    const damaged = Buffer.from(await (await recordingOf(gateway.source)).arrayBuffer());
    damaged[damaged.length - 20] ^= 1;
    const sent = fetch(`${session.root}/replay`, { method: "POST", headers: admin, body: damaged });
    expect(await refusal(sent)).toMatch(/^400 .*not a recording/);
    expect(await refusal(recordingOf(session))).toMatch(/^404 /);
    expect((await fetch(`${gateway.source.root}/recording`)).status).toBe(401);
  });
});

describe("a replay that diverges has no rows, and says where", () => {
  async function expectVoid(gateway, session, where) {
    await reward(session);
    const { trajectories, excluded } = await session.finish();
    expect((await session.status()).replay.divergence).toMatch(where);
    expect([trajectories, new Set(excluded.map(({ reason }) => reason))]).toEqual([[], new Set(["diverged"])]);
    expect(await refusal(recordingOf(session))).toMatch(/^409 .*diverged/);
    expect(gateway.calls).toHaveLength(3);
  }

  test("with another result, after which no call is answered", async () => {
    const gateway = await recorded(["a", "3 passed"]);
    const session = await replayOf(gateway, gateway.source);
    await expect(converse(session, ["a", "2 passed"])).rejects.toThrow("diverged");
    expect(await refusal(session.request([user("New.")]))).toMatch(/^409 diverged/);
    await expectVoid(gateway, session, /at reply 3: the result of bash differs: .*3 passed.* became .*2 passed/);
  });

  test("with other files at its last reply, which is a sub-agent's", async () => {
    const spec = { call_rules };
    const gateway = await recorded(["a"], { spec });
    await gateway.source.chat(helper("A"), withFiles("a"));
    const session = await replayOf(gateway, gateway.source, { spec });
    await converse(session, ["a"]);
    await expect(session.chat(helper("A"), withFiles("b"))).rejects.toThrow("diverged");
    await expectVoid(gateway, session, /at reply 3: the work folder's files differ/);
  });

  test("when the agent ends early", async () => {
    const gateway = await recorded(["a", "b"]);
    const session = await replayOf(gateway, gateway.source);
    await converse(session, ["a"]);
    await expectVoid(gateway, session, /did not ask for 1 of the replies/);
  });

  test("when a new reply uses a name that only the recorded sandbox had", async () => {
    const gateway = await recorded(["/tmp/tmp.Ab3dEf9hIj"]);
    const session = await replayOf(gateway, gateway.source);
    gateway.script(bash("cat /tmp/tmp.Ab3dEf9hIj"));
    await expect(converse(session, ["/tmp/tmp.Zy8xWv2uTs", "b"])).rejects.toThrow("diverged");
    await reward(session);
    expect((await session.finish()).trajectories).toEqual([]);
    expect((await session.status()).replay.divergence).toMatch(/at reply 3: it uses .*Ab3dEf9hIj/);
  });
});

test("an agent gets its own handles as they are now, in a resume of a resume too, and the rows keep the first", async () => {
  const running = (id) => `Process running with session ID ${id}\n`;
  const poll = toolCall("bash", { session_id: 46648 });
  const gateway = await recorded([running(46648)], {
    policy: (prompt) => (prompt.includes("46648") ? poll : bash("make")),
  });
  const idsGiven = (replies) =>
    replies.slice(1).map(({ tool_calls }) => JSON.parse(tool_calls[0].function.arguments).session_id);
  const lost = await replayOf(gateway, gateway.source);
  expect(idsGiven(await converse(lost, [running(4184), "a"]))).toEqual([4184, 4184]);
  const session = await replayOf(gateway, lost);
  expect(idsGiven(await converse(session, [running(90210), "a", "b"]))).toEqual([90210, 90210, 90210]);
  const { rows, trained } = await session.finish();
  expect([rows.length, trained]).toEqual([1, [0, 1, 2, 3]]);
  expect(textOf(tokensOf(rows[0]))).not.toMatch(/4184|90210/);
});

test("a fork that is lost resumes with its source's tokens still untrained", async () => {
  const gateway = await recorded(["a", "b"]);
  const fork = await replayOf(gateway, gateway.source, { fork: 2 });
  await converse(fork, ["a", "other"]);
  const session = await replayOf(gateway, fork);
  await converse(session, ["a", "other", "c"]);
  const [source, resumed] = [await gateway.source.finish(), await session.finish()];
  expect([resumed.trained, resumed.excluded]).toEqual([[3, 4], []]);
  expect(trainedCalls([...source.rows, ...resumed.rows], gateway.calls)).toEqual([0, 1, 2, 3, 4]);
});

test("a fork keeps all of its source's replies through a failed side call and a loss", async () => {
  const spec = { call_rules };
  const gateway = await recorded(["a", "b"], { spec });
  const fork = await replayOf(gateway, gateway.source, { fork: 3, spec });
  gateway.script({ status: 400 });
  await fork.request(TITLE);
  await converse(fork, ["a"]);
  expect((await (await replayOf(gateway, fork, { spec })).status()).replay.left).toBe(3);
});
