import { expect, test } from "vitest";
import { cacheFolder } from "../../../common/files.js";
import { cli, exported } from "../../support/cli.js";
import { scratch } from "../../support/scratch.js";

test("32 rows run with the embedded model and the python tool", async () => {
  const store = scratch();
  const budgets = ["--limit", "32", "--context-length", "2048", "--max-tokens", "128", "--max-turns", "3"];
  const agent = ["--tool", "python", "--tool", "finish", "--temperature", "0.7", "--concurrency", "4"];
  const { code, stdout, stderr } = await cli(
    ["run", "--tasks", process.env.GSM8K, "--store", store, ...budgets, ...agent],
    { env: { ROLLCAGE_CACHE: cacheFolder() } },
  );
  expect(code, stderr).toBe(0);
  const rewards = (await exported(store)).map(({ reward }) => reward);
  expect(rewards).toEqual(Array(32).fill(expect.toBeOneOf([0, 1])));
  const audit = await cli(["audit", "--store", store]);
  expect(audit.code, audit.stdout).toBe(0);

  const conversations = await exported(store, "--format", "sft");
  // The prompt's own example has a result too, but after a reply with weight 0.
  const called = conversations.filter(({ messages }) =>
    messages.some(({ weight }, at) => weight === 1 && messages[at + 1]?.content.includes("[exit status")),
  );
  console.log(`${stdout}${audit.stdout}${called.length} of 32 episodes called the tool and saw its result`);
  expect(called.length).toBeGreaterThan(0);
});
