import { expect, test } from "vitest";
import { statusOf } from "../../../src/app/checks/task.js";

test.each([
  [[0.7 + 0.2 + 0.1, 1], [0.2, 0.2], "sound"],
  [[2, 2], [1, 1], "sound"],
  [[0.5, 0.5], [0, 0], "broken"],
  [[1, null], [0, 0], "flaky"],
  [[1, 1], [0, 1], "flaky"],
  [[], [1, 1], "trivial"],
  [[], [null, null], "broken"],
])("a solution's %j and doing nothing's %j are %s", (solved, untouched, status) => {
  const trials = (list) => list.map((reward) => ({ reward, detail: "" }));
  expect(statusOf({ solved: trials(solved), untouched: trials(untouched) }).status).toBe(status);
});
