import { join } from "node:path";
import { expect, test } from "vitest";
import { cli, prepareRun } from "../../support/cli.js";
import { TEMPLATE_WITHOUT_TOOLS } from "../../support/model.js";
import { task } from "../../support/runner.js";
import { scratch } from "../../support/scratch.js";

test("an agent that acts only through tool calls is refused with a model that has none", async () => {
  const { args } = await prepareRun([task()], () => "Hi.", { template: TEMPLATE_WITHOUT_TOOLS });
  const preset = join(scratch({ "p.yaml": "extends: codex\ninstall: {npm: []}" }), "p.yaml");
  expect(await cli([...args, "--agent", preset], { env: { ROLLCAGE_CACHE: scratch() } })).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("acts only through tool calls"),
  });
});
