import { expect, test } from "vitest";
import { fencedCall } from "../../../sidecar/builtin/fenced.js";
import { runBash } from "../../../sidecar/builtin/programs.js";
import { startCli } from "../../support/cli.js";
import { startSession, startTestGateway } from "../../support/gateway.js";
import { bash, TEMPLATE_WITHOUT_TOOLS, textOf, toolCall } from "../../support/model.js";
import { gradedBy, playOne, replies, task } from "../../support/runner.js";

const editor = (args) => toolCall("editor", args);

test("native calls: the editor, parallel commands, errors that the model can read, and finish", async () => {
  const policy = replies(
    `<think>\nlook\n</think>\n\n${editor({ action: "write", path: "src/a.txt", text: "x = 1\nx = 1\n$& é\n" })}`,
    [
      editor({ action: "replace", path: "src/a.txt", old_text: "x = 1", text: "y" }),
      toolCall("nope", {}),
      toolCall("bash", {}),
      bash("echo out; exit 3"),
    ].join("\n"),
    [
      editor({ action: "replace", path: "src/a.txt", old_text: "1\n$& é", text: "$1" }),
      editor({ action: "view", path: "src/a.txt" }),
    ].join("\n"),
    toolCall("finish", { answer: "all done" }),
  );
  const gateway = await startTestGateway({ policy });
  const result = await playOne(task(gradedBy("grep -qx 'x = $1' src/a.txt")), { gateway });

  expect(result).toMatchObject({
    reward: 1,
    agentResult: { exit_status: "Submitted", submission: "all done", model_stats: { api_calls: 4 } },
  });
  expect(result.session.trajectories).toHaveLength(1);
  expect([...textOf(gateway.calls[3].prompt).matchAll(/<result>(.*?)<\/result>/gs)].map(([, text]) => text)).toEqual([
    "Wrote src/a.txt.",
    "Error: old_text is in src/a.txt more than once; give more of it",
    "Error: there is no tool nope; use bash, editor or finish",
    "Error: missing or invalid argument: command",
    "out\n[exit status 3]",
    "Edited src/a.txt.",
    "x = 1\nx = $1\n",
  ]);
});

test("a model whose template has no tools acts through fenced commands, and only such a model", async () => {
  const policy = (prompt) => (prompt.includes("made it") ? "Done." : "Here:\n```bash\ntouch done; echo made' 'it\n```");
  const gateway = await startTestGateway({ policy, model: { template: TEMPLATE_WITHOUT_TOOLS } });
  expect(await playOne(task(), { gateway })).toMatchObject({
    outcome: "completed",
    reward: 1,
    warnings: [],
    session: { trajectories: [{ num_turns: 2 }] },
  });
  expect(await playOne(task(), { policy })).toMatchObject({ outcome: "completed", reward: 0 });
});

test.each([
  ["```python\nprint(1)\n```\nthen\n```sh\nls\n```\n```bash\npwd\n```", "ls\n"],
  ["````bash\ncat <<E\n```\nE\n````", "cat <<E\n```\nE\n"],
  ["```bash\nrm -r /workspace/cut-sh", undefined],
  ["no block", undefined],
])("the command in %j is %j", (reply, command) => expect(fencedCall(reply, ["bash"])?.body).toBe(command));

test("a command that hangs is stopped, and long output keeps its end", async () => {
  expect(await runBash("sleep 600", 0.2)).toBe("[stopped after 0.2 s]");
  expect(await runBash("seq 100000", 60)).toMatch(
    /^\[\d+ earlier bytes were cut\].{9000,10100}100000\n\[exit status 0\]$/s,
  );
});

test("the bundle runs alone, and takes plain JSON too", async () => {
  const { base_url: url, script } = await startSession();
  script("the answer");
  const { child, ended } = startCli(["builtin"], { bin: "dist/sidecar.cjs" });
  child.stdin.end(JSON.stringify({ task: "go", gateway_url: url }));
  expect(JSON.parse((await ended).stdout)).toMatchObject({ exit_status: "Submitted", submission: "the answer" });
});
