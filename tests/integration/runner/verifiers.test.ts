import { writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { describe, expect, onTestFinished, test } from "vitest";
import { digestOfFile } from "../../../common/files.js";
import { Endpoint } from "../../../runner/graders/endpoint.js";
import { gradeTask } from "../../../runner/graders/index.js";
import { taskSchema } from "../../../runner/loaders/task-schema.js";
import { listen } from "../../support/engine.js";
import { bash } from "../../support/model.js";
import { never, play, replies, task } from "../../support/runner.js";
import { scratch } from "../../support/scratch.js";
import { OBEDIENT } from "../../support/swe.js";
import { NO_VERIFIERS } from "../../support/verifiers.js";

const KEY = "sk-not-for-logs";
const MESSAGES = [
  { role: "user", content: "6 × 7?" },
  { role: "assistant", content: "42" },
];

const grade = (grader, verifiers, more) =>
  gradeTask({
    task: taskSchema.parse(task({ grader })),
    verifiers,
    cancel: never,
    diff: "+done\n",
    conversation: async () => ({ messages: MESSAGES, tools: [] }),
    ...more,
  });

/** Each answer is `[status, body]`, or null for none. The last one repeats. */
async function verifier(...answers) {
  const seen = [];
  const server = createServer(async (request, response) => {
    const answer = answers[Math.min(seen.length, answers.length - 1)];
    seen.push({ url: request.url, key: request.headers.authorization, body: await json(request) });
    if (answer) response.writeHead(answer[0], { location: "/elsewhere" }).end(answer[1]);
  });
  const endpoint = new Endpoint(`${await listen(server)}/grade/?token=secret-in-query`, KEY);
  onTestFinished(() => endpoint.close());
  return { seen, server, verifiers: { ...NO_VERIFIERS, urls: new Map([[null, endpoint]]) } };
}

async function moduleOf(source) {
  const path = join(scratch({ "grade.mjs": source }), "grade.mjs");
  return { ...NO_VERIFIERS, modules: new Map([[null, { path, digest: await digestOfFile(path) }]]) };
}

describe("the http grader", () => {
  test("posts the episode with the key, and keeps the key out of what comes back", async () => {
    const result = { reward: 0.5, parts: { a: 1 }, verdict: `ok ${KEY}`, log: KEY, info: { key: KEY }, other: 1 };
    const { seen, verifiers } = await verifier([200, JSON.stringify(result)]);
    expect(await grade({ kind: "http", data: { answer: 42 } }, verifiers)).toEqual({
      reward: 0.5,
      parts: { a: 1 },
      verdict: "ok [hidden]",
      log: "[hidden]",
      info: { key: "[hidden]" },
    });
    const body = {
      task: { id: "t", prompt: "Make the file done.", system: null },
      data: { answer: 42 },
      messages: MESSAGES,
      tools: [],
      reply: "42",
      diff: "+done\n",
    };
    expect(seen).toEqual([{ url: "/grade/?token=secret-in-query", key: `Bearer ${KEY}`, body }]);
  });

  test("tries again after a passing fault", async () => {
    const { seen, verifiers } = await verifier([503, "busy"], [200, "-1"]);
    expect([(await grade({ kind: "http" }, verifiers)).reward, seen.length]).toEqual([-1, 2]);
  });

  test.each([
    [[401, `bad ${KEY} or secret-in-query`], /\/grade answered 401: bad \[hidden\] or \[hidden\]$/],
    [[307, ""], "answered 307"],
    [[200, '{"reward": NaN}'], "did not answer with JSON"],
    [[200, '{"reward": null, "verdict": "no judge"}'], "reward: must be a finite number (no judge)"],
    [[200, '"1"'], "reward: must be a finite number"],
    [[200, '{"score": 1}'], "reward: must be a finite number"],
    [[200, '{"reward": 1, "parts": {"a": 1e999}}'], "parts.a: must be a finite number"],
    [[200, `1${" ".repeat(5e6)}`], "more than 4 MiB"],
  ])("gives no reward for a bad answer, and does not ask again (%#)", async (answer, message) => {
    const { seen, verifiers } = await verifier(answer);
    await expect(grade({ kind: "http" }, verifiers)).rejects.toThrow(message);
    expect(seen).toHaveLength(1);
  });

  test("gives up on a silent verifier", async () => {
    const { verifiers } = await verifier(null);
    await expect(grade({ kind: "http", timeout_s: 0.1 }, verifiers)).rejects.toThrow("gave no grade in 0.1 s");
  });

  test("scores 0 an episode that is too large to send", async () => {
    const { seen, verifiers } = await verifier([200, "1"]);
    expect((await grade({ kind: "http" }, verifiers, { diff: "x".repeat(17 * 2 ** 20) })).reward).toBe(0);
    expect(seen).toEqual([]);
  });

  test("leaves an episode with no reward when its server is down", async () => {
    const { server, verifiers } = await verifier(null);
    server.close();
    expect(await play(task({ grader: { kind: "http" } }), { verifiers, policy: replies() })).toMatchObject([
      { outcome: "grader_failed", reward: null, detail: expect.stringContaining("ECONNREFUSED") },
    ]);
  });
});

describe("the module grader", () => {
  test("runs nothing from a cache folder, which its diff leaves out", async () => {
    const verifiers = await moduleOf(`export default async ({ diff, run }) => {
      const { stdout } = await run("find . -type f | sort");
      return { reward: 1, info: { stdout, shown: diff.match(/unseen|seen/g) } };
    }`);
    const prompt = `mkdir -p a/__pycache__ .pytest_cache; echo 1 | tee seen a/__pycache__/unseen.py .pytest_cache/unseen`;
    const each = task({ prompt, setup: "mkdir .mypy_cache; touch .mypy_cache/old", grader: { kind: "module" } });
    const [{ rewardInfo }] = await play(each, { command: OBEDIENT, verifiers });
    expect(rewardInfo.info.stdout).toBe("./.mypy_cache/old\n./seen\n");
    expect(new Set(rewardInfo.info.shown)).toEqual(new Set(["seen"]));
  });

  test("runs commands in the sandbox, one at a time, and a hung one is the module's to score", async () => {
    const verifiers = await moduleOf(`export default async ({ data, reply, run }) => {
      const [file, hung] = await Promise.all([run("cat done key -", { stdin: "!" }), run("sleep 99", { timeout_s: 0.2 })]);
      console.log("read", file.stdout);
      return { reward: Number(file.stdout === data), parts: { hung: Number(hung.timed_out) }, info: { reply } };
    }`);
    const grader = { kind: "module", data: "yes?!", files: { key: "?" } };
    const [attempt] = await play(task({ grader }), { verifiers, policy: replies(bash("printf yes > done")) });
    expect(attempt).toMatchObject({
      reward: 1,
      parts: { hung: 1 },
      info: { reply: "Done." },
      logs: { grading: "read yes?!\n" },
    });
  });

  test.each([
    ["throw new Error('no judge')", "the module threw: no judge"],
    ["return NaN", "reward: must be a finite number"],
    ["return true", "reward: must be a finite number"],
    ["", "reward: must be a finite number"],
    ["console.error('bye'); process.exit(0)", "ended with no result: bye"],
    ["return run('ls', { timeout: 1 })", "timeout"],
  ])("gives no reward for: %s", async (body, message) => {
    const verifiers = await moduleOf(`export default ({ run }) => { ${body} }`);
    await expect(grade({ kind: "module" }, verifiers)).rejects.toThrow(message);
  });

  test("is stopped when it never yields", async () => {
    const verifiers = await moduleOf("export default () => { for (;;); }");
    await expect(grade({ kind: "module", timeout_s: 0.3 }, verifiers)).rejects.toThrow("no answer in 0.3 s");
  });

  test("refuses a file that was edited during the run", async () => {
    const verifiers = await moduleOf("export default () => 0");
    writeFileSync(verifiers.modules.get(null).path, "export default () => 1");
    await expect(grade({ kind: "module" }, verifiers)).rejects.toThrow("has changed");
  });
});

test.each([
  [{ kind: "http", url: "http://127.0.0.1/" }, "url"],
  [{ kind: "http", name: "http://127.0.0.1/" }, "not an address or a path"],
  [{ kind: "module", name: "./grade.mjs" }, "not an address or a path"],
  [{ kind: "module", data: { answer: [2 ** 60] } }, "write it as a string"],
])("a task is refused with the grader %j", (grader, message) => {
  expect(() => taskSchema.parse(task({ grader }))).toThrow(message);
});
