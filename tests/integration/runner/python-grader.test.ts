import { createServer } from "node:http";
import { join } from "node:path";
import { expect, test } from "vitest";
import { digestOfFile } from "../../../common/files.js";
import { cli, exported, prepareRun } from "../../support/cli.js";
import { listen } from "../../support/engine.js";
import { playOne, replies, task } from "../../support/runner.js";
import { scratch } from "../../support/scratch.js";
import { gradeReply, NO_VERIFIERS } from "../../support/verifiers.js";

async function functionOf(source, name) {
  const path = join(scratch({ "reward.py": source, "helper.py": "HALF = 0.5" }), "reward.py");
  return { ...NO_VERIFIERS, modules: new Map([[null, { path, function: name, digest: await digestOfFile(path) }]]) };
}
const DATA = { ground_truth: "42", data_source: "sums", response: "not the policy's" };
const grade = async (source, { reply = "42", name, ...spec } = {}) =>
  gradeReply({ kind: "module", data: DATA, ...spec }, await functionOf(source, name), reply);

test.each([
  ["def grade(reply, data): return reply == data['ground_truth']", { reward: 1 }],
  [
    "def compute_score(data_source, solution_str, ground_truth, extra_info=None):\n  return {'score': -1.0, 'pred': data_source + solution_str + ground_truth}",
    { reward: -1, info: { pred: "sums4242" } },
  ],
  [
    "def mine(completions, ground_truth, **kwargs): return [len(kwargs['prompts']) * ([each[0]['content'] for each in completions] == ground_truth)]",
    { reward: 1 },
  ],
  [
    "from helper import HALF\nasync def mine(response, **row):\n  print(response)\n  return HALF",
    { reward: 0.5, log: "42\n" },
  ],
  [
    "def other(): pass\ndef reward(messages): return {'reward': True, 'parts': {'a': 2}}",
    { reward: 1, parts: { a: 2 } },
  ],
])("a function gets what its parameters name: %s", async (source, expected) => {
  expect(await grade(source)).toMatchObject(expected);
});

test.each([
  ["def a(reply): return 1\ndef b(reply): return 0", "as in reward.py:NAME; it has a, b"],
  ["def grade(answr): return 1", "nothing is called answr"],
  ["def grade(reply): return None", "gave no grade"],
  ["def grade(reply): return float('nan')", "gave no grade"],
  ["def grade(reply): raise KeyError('always')", "KeyError: 'always'"],
  [
    "def grade(messages):\n  if messages[-1]['content']: raise ConnectionResetError('down')\n  return 0",
    "ConnectionResetError: down",
  ],
])("one that cannot grade gives no reward: %s", async (source, problem) => {
  await expect(grade(source)).rejects.toThrow(problem);
});

test.each([
  "def grade(reply): return float(reply) == 42",
  "import os\ndef grade(messages): return 1 if messages[-1]['content'] != 'many' else os._exit(3)",
])("a reply that breaks a function which copes with others scores 0: %s", async (source) => {
  expect(await grade(source, { reply: "many" })).toMatchObject({
    reward: 0,
    verdict: expect.stringContaining("text alone"),
  });
});

test("a function whose own judge is down gives no reward, though it grades an empty reply without it", async () => {
  const server = createServer((request, response) => response.writeHead(Number(request.url.slice(1))).end());
  const url = await listen(server);
  const source = `from urllib.request import ProxyHandler, build_opener
def grade(reply): return len(build_opener(ProxyHandler({})).open("${url}/" + reply).read()) if reply else 0`;
  await expect(grade(source, { reply: "503" })).rejects.toThrow("HTTP Error 503");
  for (const reply of ["404", "504"]) expect(await grade(source, { reply })).toMatchObject({ reward: 0 });
  const dealtWith = "def grade(reply):\n  try: raise ConnectionError()\n  except OSError: return int(reply or 0)";
  expect(await grade(dealtWith, { reply: "x" })).toMatchObject({ reward: 0 });
  await new Promise((closed) => server.close(closed));
  await expect(grade(source, { reply: "200" })).rejects.toThrow("URLError");
});

test("a reply cannot erase its grade with NaN or with its length, nor gain by breaking the function", async () => {
  expect(await grade("def grade(reply): return float(reply or 0) / 42", { reply: "nan" })).toMatchObject({ reward: 0 });
  const quoting = "def grade(reply): return {'score': 1, 'pred': reply}";
  expect(await grade(quoting, { reply: "long ".repeat(5000) })).toMatchObject({ reward: 1 });
  const signed = "def grade(reply): return 1 if float(reply or 0) == 42 else -1";
  expect(await grade(signed, { reply: "many" })).toMatchObject({ reward: -1 });
  await expect(grade("def grade(reply): return None if reply else 0")).rejects.toThrow("returned None");
});

test("a trainer's function gets the answer of a call to finish, and not the text beside it", async () => {
  const call = { function: { name: "finish", arguments: '{"answer": "42"}' } };
  const messages = [{ role: "assistant", content: "It is 42, I think.", tool_calls: [call] }];
  const verifiers = await functionOf("def grade(solution_str): return solution_str == '42'");
  const more = { conversation: async () => ({ messages, tools: [] }) };
  expect(await gradeReply({ kind: "module" }, verifiers, "", more)).toMatchObject({ reward: 1 });
});

test("a trainer's function sees the reasoning, however the model's family keeps it", async () => {
  const source =
    "import re\ndef grade(solution_str, reply): return reply == '42' and bool(re.fullmatch(r'<think>\\s*Hm\\s*</think>\\s*42', solution_str))";
  expect(await grade(source, { reply: "<think>Hm</think>42" })).toMatchObject({ reward: 1 });
  const options = { verifiers: await functionOf(source), policy: () => "<think>Hm</think>42" };
  expect(await playOne(task({ grader: { kind: "module" } }), options)).toMatchObject({ reward: 1 });
});

test("a failure that passes costs the policy nothing", async () => {
  const source = `import pathlib
def grade(reply):
  seen = pathlib.Path(__file__).with_name("seen")
  if not seen.exists(): seen.touch(); raise OSError()
  return 1`;
  expect(await grade(source)).toMatchObject({ reward: 1 });
});

test("it can run commands in the sandbox", async () => {
  const verifiers = await functionOf("def grade(run): return float(run('cat n -', stdin='5')['stdout'])");
  const result = await playOne(task({ files: { n: "0." }, grader: { kind: "module" } }), {
    verifiers,
    policy: replies(),
  });
  expect(result).toMatchObject({ reward: 0.5 });
});

test("a function that has no name grades the rows of verl and TRL, whatever their answers are", async () => {
  const chat = [{ role: "user", content: "Greet." }];
  const rows = [
    { id: "verl", prompt: chat, reward_model: { style: "model", ground_truth: { words: ["Hello"] } } },
    { id: "trl", prompt: "Greet.", words: ["Bye"] },
  ];
  const { args, store } = await prepareRun(rows, () => "Hello");
  const source =
    "def other(): pass\ndef said(reply, ground_truth, words=None): return reply in (words or ground_truth['words'])";
  const flags = ["--grader-module", `${join(scratch({ "r.py": source }), "r.py")}:said`];
  expect((await cli([...args, ...flags, "--answer-match", "exact"])).stderr).toContain("--answer-match has no effect");
  const { code, stderr } = await cli([...args, ...flags]);
  expect(code, stderr).toBe(0);
  expect(Object.fromEntries((await exported(store)).map((each) => [each.task_id, each.reward]))).toEqual({
    verl: 1,
    trl: 0,
  });
});
