import fc from "fast-check";
import { expect, test } from "vitest";
import { ShardVersions, shardVersionsSchema } from "../../../runner/gateways/shard-versions.js";

const at = (version, resumes, paused = false) => ({ version, resumes, paused });

/** The shards that are usable after each look. A shard that a look lacks did not answer. */
function usable(...looks) {
  const versions = new ShardVersions(["a", "b"]);
  return looks.map((look) => {
    versions.observe(new Map(Object.entries(look)));
    return Object.keys(look)
      .filter((id) => versions.problemOf(id) === null)
      .join("");
  });
}

const start = { a: at(1, 1), b: at(1, 1) };

test.each([
  ["a restart that missed nothing", [start, { a: at(1, 1) }, start], ["ab", "a", "ab"]],
  [
    "a missed update, until the next",
    [start, { a: at(2, 2) }, { a: at(2, 2), b: at(1, 1) }, { a: at(3, 3), b: at(3, 2) }],
    ["ab", "a", "a", "ab"],
  ],
  ["a missed pause", [start, { a: at(1, 1, true), b: at(1, 1) }], ["ab", "a"]],
  [
    "a missed update under the same name",
    [start, { a: at(1, 2) }, { a: at(1, 2), b: at(1, 1) }, { a: at(1, 3), b: at(1, 2) }],
    ["ab", "a", "a", "ab"],
  ],
  ["a name that came again", [start, { a: at(0, 2) }, { a: at(1, 3), b: at(1, 1) }], ["ab", "a", "a"]],
  ["a new store", [start, { a: at(1, 1), b: at(null, 0) }, { a: at(2, 2), b: at(2, 1) }], ["ab", "a", "ab"]],
  ["a spell with another model", [start, { a: at(1, 1), b: at(null, 3) }], ["ab", "a"]],
  [
    "only the stale one is left, until it gets an update",
    [start, { a: at(2, 2) }, { b: at(1, 1) }, { b: at(3, 2) }],
    ["ab", "a", "", "b"],
  ],
  ["new stores all round", [start, { a: at(null, 0), b: at(null, 0) }], ["ab", "ab"]],
  [
    "a first look at two versions",
    [
      { a: at("x", 9), b: at("y", 2) },
      { a: at("z", 10), b: at("z", 3) },
    ],
    ["", "ab"],
  ],
])("%s", (_, looks, expected) => {
  expect(usable(...looks)).toEqual(expected);
});

test("a shard that is back from another model, and already resumed, does not put the others behind", () => {
  const versions = new ShardVersions(["a", "b"]);
  versions.observe(new Map(Object.entries(start)));
  versions.sawOtherModel("b");
  versions.observe(new Map(Object.entries({ a: at(1, 1) })));
  versions.observe(new Map(Object.entries({ a: at(1, 1), b: at(1, 4) })));
  expect([versions.problemOf("a"), versions.problemOf("b"), versions.state.latest.updates]).toEqual([null, null, 1]);
});

test("a shard that was left behind stays out, though the only one that was updated had been behind itself", () => {
  const versions = new ShardVersions(["a", "b"]);
  const look = (readings) => {
    versions.observe(new Map(Object.entries(readings)));
    return Object.keys(readings).filter((id) => versions.problemOf(id) === null);
  };
  look(start);
  look({ a: at(2, 2) });
  look({ b: at(1, 1, true) });
  versions.leaveBehind("a");
  expect(look({ a: at(2, 2), b: at(1, 1, true) })).toEqual([]);
  expect(look({ a: at(2, 2), b: at(3, 2) })).toEqual(["b"]);
  expect(look({ a: at(4, 3), b: at(4, 3) })).toEqual(["a", "b"]);
});

test("through outages and restarts of the runner, a usable shard has the latest update that was seen", () => {
  const ids = ["a", "b", "c"];
  const step = fc.record({ up: fc.subarray(ids), update: fc.boolean(), restart: fc.boolean(), wiped: fc.nat(12) });
  const property = fc.property(fc.array(step, { maxLength: 30 }), (steps) => {
    const shards = Object.fromEntries(ids.map((id) => [id, at(0, 1)]));
    let [versions, latest] = [new ShardVersions(ids), 0];
    const look = (up) => {
      versions.observe(new Map(up.map((id) => [id, shards[id]])));
      return up.filter((id) => versions.problemOf(id) === null);
    };
    look(ids);
    for (const { up, update, restart, wiped } of steps) {
      if (restart) versions = new ShardVersions(ids, shardVersionsSchema.parse(versions.state));
      // The first shard keeps its store, since a cluster that has lost them all starts over.
      if (wiped === 1 || wiped === 2) shards[ids[wiped]] = at(null, 0);
      for (const id of look(up)) expect(shards[id].version).toBe(latest);
      if (!update || up.length === 0) continue;
      const before = versions.state.latest.updates;
      latest++;
      for (const id of up) shards[id] = at(latest, shards[id].resumes + 1);
      expect([look(up), versions.state.latest.updates]).toEqual([up, expect.toSatisfy((now) => now > before)]);
    }
  });
  fc.assert(property, { seed: 8, numRuns: 300 });
});
