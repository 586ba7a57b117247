import { expect, test } from "vitest";
import { Counters } from "../../../runner/sandbox/counters.js";

const v2 = (atLimit, kills) => [`memory.events oom ${atLimit}`, `memory.events oom_kill ${kills}`];
const v1 = (atLimit, kills) => [
  `memory.oom_control oom_kill ${kills}`,
  `memory.memsw.failcnt ${37 * atLimit}`,
  `memory.max_usage_in_bytes ${atLimit > 0 ? 10 : 5}`,
  "memory.limit_in_bytes 10",
];

// biome-ignore format: one story a line
test.each([
  ["at its limit", [[1, 2]], 2, 0],
  ["on a host that ran out", [[0, 2]], 0, 2],
  ["read between its limit and the kill", [[1, 0], [1, 1]], 1, 0],
  ["on a host that ran out long after its own limit", [[1, 1], [1, 1], [1, 2]], 1, 1],
  ["at its limit after the host ran out", [[0, 1], [1, 2]], 1, 1],
])("the kills in a cgroup %s", (_, readings, memory, hostKills) => {
  for (const version of [v1, v2]) {
    const counters = new Counters();
    expect(readings.map((each) => counters.read(version(...each))).at(-1)).toEqual({ memory, hostKills, processes: 0 });
  }
});

test("no count falls when the files have gone", () => {
  const counters = new Counters();
  counters.read([...v2(1, 2), "pids.events max 3"]);
  expect(counters.read([])).toEqual({ memory: 2, hostKills: 0, processes: 3 });
});
