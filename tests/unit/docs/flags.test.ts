import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { flagOf } from "../../../common/setting.js";
import { flagReference } from "../../../src/cli/flag-reference.js";
import { COMMANDS } from "../../../src/settings/commands.js";

const page = flagReference();
const section = (heading) => page.split(`\n### ${heading}\n`)[1].split("\n#")[0];

test("docs/flags.md is current, or else `npm run schema` must be run", () => {
  expect(readFileSync("docs/flags.md", "utf8")).toBe(page);
});

test("it has every command, and a row for every flag", () => {
  for (const [name, settings] of Object.entries(COMMANDS)) {
    expect(page).toContain(`\n### rollcage ${name}`);
    for (const key of Object.keys(settings)) expect(page).toMatch(new RegExp(`^\\| \`${flagOf(key)}[ \`]`, "m"));
  }
});

test("a default is the schema's value or the help's words, and a command's own where that differs", () => {
  expect(section("The server")).toContain("| `--port N` | `port` | `8400` |");
  expect(section("rollcage view")).toContain("| `--port N` | `port` | `8410` |");
  expect(section("Sampling for evaluation")).toContain("| `eval_top_p` | `--top-p` |");
  expect(section("Scheduling")).toContain("| `--replay` | `replay` | on |");
});

test("a command that takes part of a topic names that part", () => {
  expect(section("rollcage regrade")).toContain("- [Scheduling](#scheduling): only `--grading-concurrency`\n");
  expect(section("rollcage regrade")).toContain("- [Grading](#grading)\n");
});
