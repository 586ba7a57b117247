// A format that no shipped family has, described in the file of the manual's example.
import { join } from "node:path";
import { expect, test } from "vitest";
import { cli, exported, prepareRun } from "../../support/cli.js";
import { EXAMPLE_FAMILY, EXAMPLE_TEMPLATE, exampleCall } from "../../support/families.js";
import { writeModel } from "../../support/model.js";
import { replies, task } from "../../support/runner.js";
import { scratch } from "../../support/scratch.js";
import { startServer } from "../../support/servers.js";

const fileOf = (content) => join(scratch({ "functionary.yaml": content }), "functionary.yaml");

test("run plays an episode by the file's calls, in one row", async () => {
  const policy = replies(`Looking.${exampleCall("bash", { command: "touch done" })}`);
  const { args, store } = await prepareRun([task()], policy, { template: EXAMPLE_TEMPLATE });
  const { code, stderr } = await cli([...args, "--family", fileOf(EXAMPLE_FAMILY)]);
  expect(code, stderr).toBe(0);
  expect(await exported(store)).toMatchObject([{ reward: 1, trajectories: [{}] }]);
});

test("check passes the file, shows the call that another cannot read, and names a fault in a third", async () => {
  const { url } = await startServer("vllm", { policy: () => "hello, good people" });
  const flags = ["--model", writeModel({ template: EXAMPLE_TEMPLATE }), "--engine", url];
  const files = [
    EXAMPLE_FAMILY,
    EXAMPLE_FAMILY.replace("</function>", "</call>"),
    EXAMPLE_FAMILY.replace("close", "clsoe"),
  ];
  const [good, unfit, faulty] = await Promise.all(
    files.map((text) => cli(["check", ...flags, "--family", fileOf(text)])),
  );
  expect(good).toMatchObject({ code: 0, stdout: expect.stringContaining("functionary.yaml reads back a call") });
  expect(unfit).toMatchObject({ code: 1, stdout: expect.stringMatching(/cannot read a call.*<function=tool>/s) });
  expect(faulty).toMatchObject({
    code: 2,
    stderr: expect.stringMatching(/functionary\.yaml: fields\.tool_calls: .*clsoe/),
  });
});
