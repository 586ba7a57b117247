// `npm run test:guide` runs the guide's commands. This covers the flags that its pages only mention.
import { readdirSync, readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { flagOf } from "../../../common/setting.js";
import { ALL_SETTINGS } from "../../../src/settings/commands.js";

const NPMS = ["--yes"];

test.each(readdirSync("docs/guide"))("each flag that %s names exists", (page) => {
  const named = readFileSync(`docs/guide/${page}`, "utf8").match(/(?<=[ `])--[a-z][a-z-]*/g);
  const known = [...Object.keys(ALL_SETTINGS).map(flagOf), ...NPMS];
  expect(named.filter((flag) => !known.includes(flag))).toEqual([]);
});
