// One path through every view, as a user would take it.
import { expect, test } from "vitest";
import { eventually, exported } from "../../support/cli.js";
import { bash, textOf } from "../../support/model.js";
import { gradedBy, replies, task } from "../../support/runner.js";
import { finishedRun, has, TRAINED, turnOf } from "./support.js";

const CALC = "def add(a, b):\n    return a - b\n";

test("from a run to an episode to its tokens, and beside another", async () => {
  const check = "python3 -Bc 'from calc import add; assert add(2, 3) == 5, add(2, 3); print(\"passed\")'";
  const tasks = [
    task({ id: "fix-add", prompt: "Fix add() in calc.py.", files: { "calc.py": CALC }, ...gradedBy(check) }),
    task({ id: "make-file" }),
  ];
  let edits = 0;
  const policy = (prompt) => {
    if (!prompt.includes("Fix add")) return replies(bash("touch done"))(prompt);
    if (turnOf(prompt) === 1) return `The sign is wrong.\n${bash(`sed -i 's/ - / ${edits++ ? "*" : "+"} /' calc.py`)}`;
    return turnOf(prompt) ? "Fixed." : `<think>\nI should read the file first.\n</think>\n\n${bash("cat calc.py")}`;
  };
  const { page, store, click, sees, lists, shows, look } = await finishedRun(tasks, policy, [
    "-n",
    "2",
    "--name",
    "first",
  ]);

  await lists("Run", ["first"]);
  await lists("Mean reward", [has("0.750")]);
  await look("runs");
  await click("first");
  await shows("Episodes", "4");
  await shows("Groups with no signal", "50%");
  await eventually(async () => expect(await page.locator("canvas").count()).toBe(6));
  await look("run");

  await click("Groups");
  await lists("Signal", ["no signal", "Best and worst"]);
  await look("groups");
  await click("Episodes");
  await page.getByLabel("Search").pressSequentially("fix");
  await lists("Task", ["fix-add", "fix-add"]);
  await click("Reward");
  await lists("Reward", ["1.000", "0.000"]);
  await click("Reward");
  await lists("Reward", ["0.000", "1.000"]);
  await page.reload();
  await lists("Reward", ["0.000", "1.000"]);
  await look("episodes");
  for (const box of await page.getByRole("checkbox").all()) await box.check();
  await click("Compare");
  await shows("Reward", "0.000", "1.000");
  await page.goBack();
  await page.getByLabel("In the transcript").fill("/ + /");
  await lists("Reward", ["1.000"]);

  await click("fix-add");
  await sees(".reasoning .text", ["I should read the file first."]);
  await sees(".call .text", ["cat calc.py", "sed -i 's/ - / + /' calc.py"]);
  await look("transcript");
  await click("Diff");
  await sees(".removed, .added", ["-    return a - b", "+    return a + b"]);
  await look("diff");
  await click("Logs");
  await sees(".card:not(.cause):first-child .text", [has("passed")]);
  await look("logs");
  await click("Details");
  await sees(".card h2", ["Episode", "Set-up", "Reward info"]);
  await look("details");

  await click("Tokens");
  const episodes = await exported(store);
  const [row] = episodes.find((each) => each.task_id === "fix-add" && each.reward === 1).trajectories;
  const trained = row.response_ids.filter((_, at) => row.response_mask[at]);
  await page.getByRole("button", { name: "Least likely" }).click();
  const last = row.prompt_ids.length + row.response_ids.length - 1;
  await sees("output", [
    has(`#${last.toLocaleString("en")} · id ${trained.at(-1)} · “<|im_end|>” · mask 1 · logprob -0.`),
  ]);
  await sees(
    TRAINED,
    trained.map((id) => textOf([id]).replace("\n", "↵\n")),
  );
  await look("tokens");
  await page.getByRole("button", { name: /^Show the prompt/ }).click();
  await page.locator(".token[data-at='0']").hover();
  await sees("output", [has("“<|im_start|>” · prompt")]);

  await click("Compare");
  await shows("Reward", "1.000", "0.000");
  await click("Diff");
  await sees(".added", ["+    return a + b", "+    return a * b"]);
  await click("Transcript");
  await sees(".reasoning .text", Array(2).fill("I should read the file first."));
  await look("compare");
  await page.goBack();
  await sees(".added", ["+    return a + b", "+    return a * b"]);
});
