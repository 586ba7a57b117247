import { expect, test } from "vitest";
import { flagOf } from "../../../common/setting.js";
import { COMMANDS } from "../../../src/settings/commands.js";
import { cli } from "../../support/cli.js";

async function helpsUnder(path) {
  const { code, stdout } = await cli([...path, "--help"]);
  expect(code).toBe(0);
  const listed = [...(stdout.split("\nCommands:\n")[1]?.split("\n\n")[0] ?? "").matchAll(/^ {2}(\w+)/gm)];
  const helps = [[path, stdout]];
  for (const [, name] of listed) if (name !== "help") helps.push(...(await helpsUnder([...path, name])));
  return helps;
}

test("every command's help fits 80 columns, and ends with an example, whose flags it lists", async () => {
  const helps = await helpsUnder([]);
  expect(helps.map(([path]) => path.join(" "))).toEqual(
    expect.arrayContaining([...Object.keys(COMMANDS), "sidecar build"]),
  );
  for (const [path, help] of helps) {
    expect(help.split("\n").filter((line) => line.length > 80)).toEqual([]);
    const [options, example] = help.split("\nExample:\n");
    expect(example, path.join(" ")).toContain(`  ${["rollcage", ...path].join(" ")} `);
    if (path.length > 0)
      for (const flag of example.match(/(?<= )--?[a-z-]+/g) ?? []) expect(options).toContain(`  ${flag}`);
  }
});

/** The flags under each heading, in the help's order. */
async function flagsByHeading(name) {
  const { stdout } = await cli([name, "--help"]);
  const sections = stdout.split("\n\n").map((text) => [text.split("\n")[0], text.match(/(?<=^ {2})--?[\w-]+/gm)]);
  return Object.fromEntries(sections.filter(([, flags]) => flags));
}

test.each([
  ["run", "--tasks --agent --agent-command --model --engine --sandbox -n --limit --concurrency --store --purpose"],
  ["serve", "--port --tasks --agent --agent-command --model --engine --sandbox -n --concurrency --store"],
  ["check", "--tasks --agent --agent-command --model --engine --sandbox --only-tasks --bad-tasks --limit --store"],
  ["regrade", "--tasks --agent --agent-command --sandbox --run --write --store"],
  ["reap", "--sandbox --store"],
])(
  "the help of %s starts with the flags that most need, and has each other one under its topic",
  async (name, first) => {
    const { "Help:": help, ...topics } = await flagsByHeading(name);
    expect([Object.entries(topics)[0], help]).toEqual([["Start with these:", first.split(" ")], ["-h"]]);
    expect(Object.values(topics).flat().sort()).toEqual(Object.keys(COMMANDS[name]).map(flagOf).sort());
    for (const [key, { topic, essential }] of Object.entries(COMMANDS[name]))
      if (!essential) expect(topics[`${topic ?? expect.fail(`${key} has no topic`)}:`]).toContain(flagOf(key));
  },
);

test("a short help is one list", async () => {
  expect(Object.keys(await flagsByHeading("export"))).toEqual(["Options:"]);
});
