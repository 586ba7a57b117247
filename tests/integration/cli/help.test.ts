import { readdirSync, readFileSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { Ajv } from "ajv";
import { expect, test } from "vitest";
import { parse } from "yaml";
import { COMMANDS } from "../../../src/settings/commands.js";
import { recipeSchema } from "../../../src/settings/recipe-schema.js";
import { resolveConfig } from "../../../src/settings/resolve.js";
import { cli } from "../../support/cli.js";
import { scratch } from "../../support/scratch.js";

async function helpsUnder(path) {
  const { code, stdout } = await cli([...path, "--help"]);
  expect(code).toBe(0);
  const listed = [...(stdout.split("\nCommands:\n")[1]?.split("\n\n")[0] ?? "").matchAll(/^ {2}(\w+)/gm)];
  const helps = [[path, stdout]];
  for (const [, name] of listed) if (name !== "help") helps.push(...(await helpsUnder([...path, name])));
  return helps;
}

test("every command's help ends with an example, whose flags it lists", async () => {
  const helps = await helpsUnder([]);
  expect(helps.map(([path]) => path.join(" "))).toEqual(
    expect.arrayContaining([...Object.keys(COMMANDS), "sidecar build"]),
  );
  for (const [path, help] of helps) {
    const [options, example] = help.split("\nExample:\n");
    expect(example, path.join(" ")).toContain(`  ${["rollcage", ...path].join(" ")} `);
    if (path.length > 0)
      for (const flag of example.match(/(?<= )--?[a-z-]+/g) ?? []) expect(options).toContain(`  ${flag}`);
  }
});

const SCHEMA = "configs/recipe.schema.json";
const stored = JSON.parse(readFileSync(SCHEMA, "utf8"));
const validate = new Ajv({ strict: false, validateFormats: false }).compile(stored);

test("the recipes' schema is current, or else `npm run schema` must be run", () => {
  expect(stored).toEqual(recipeSchema());
});

test("each bundled recipe names the schema, and passes it", () => {
  const names = readdirSync("configs").filter((name) => name.endsWith(".yaml"));
  for (const name of [...names, "tinker/rollcage.yaml", "trl/recipe.yaml"]) {
    const path = join("configs", name);
    const text = readFileSync(path, "utf8");
    const [, named] = text.match(/^# yaml-language-server: \$schema=(.*)/) ?? expect.fail(`${path} names no schema`);
    expect(resolve(dirname(path), named)).toBe(resolve(SCHEMA));
    expect(validate(parse(text)), JSON.stringify([path, validate.errors])).toBe(true);
  }
});

test.each([
  ["max-turns: 3\nname: 7\nlimit:", true],
  ["engine: http://a.test\nstore: [a]\ntemplate_args: {enable_thinking: false}", true],
  ["tool: [python, finish]\nfresh_grading: true\nbefore: 170", true],
  ["max_turn: 3", false],
  ["max-turns: 0", false],
  ["top_p: 1.5", false],
  ["sandbox: vm", false],
  ["outcome: [completed, won]", false],
  ["fresh_grading: maybe", false],
])("the schema and the command agree on %j", async (text, isValid) => {
  const path = join(scratch({ "recipe.yaml": text }), "recipe.yaml");
  const accepted = await resolveConfig(COMMANDS.run, path, {}).then(Boolean, () => false);
  expect([validate(parse(text)), accepted]).toEqual([isValid, isValid]);
});
