import { expect, test } from "vitest";
import { join } from "../../../src/records/join.js";

const attempt = (fields) => ({
  ...{ folder: "a", episodeId: "e", attempt: 1, gateway: null, sessionId: "s", outcome: "completed", rows: 1 },
  ...{ startedAt: 1, changedAt: 2, ...fields },
});
const session = (fields) => ({
  ...{ folder: "a", id: "s", episodeId: "e", attempt: 1, isTrial: false, endedAt: 2, changedAt: 2, calls: {} },
  ...fields,
});
const OPEN = { endedAt: null, calls: null };
const RETRY = { attempt: 2, sessionId: "t", startedAt: 3, changedAt: 4 };

/** Each as its standing, the folder and number of its attempt, and the folder and id of its session. */
const joined = (attempts, sessions, pruned = []) =>
  join(attempts.map(attempt), sessions.map(session), (id) => pruned.includes(id)).map(
    ({ standing, attempt: a, session: s }) =>
      `${standing} ${a ? a.folder + a.attempt : "-"} ${s ? s.folder + s.id : "-"}`,
  );

test("only an episode's last attempt counts, and an earlier one keeps its session", () => {
  expect(joined([{}, RETRY], [{}, { id: "t", attempt: 2 }])).toEqual(["replaced a1 as", "ended a2 at"]);
  expect(joined([{}, { ...RETRY, outcome: null }], [{}])).toEqual(["replaced a1 as", "unfinished a2 -"]);
});

test("a session that its runner never noted is that attempt's, and gives no rows", () => {
  const sessions = [{}, { id: "t" }, { id: "other", attempt: 2 }];
  expect(joined([{ sessionId: null }], sessions)).toEqual(["ended a1 -", "ended - aother"]);
  expect(joined([{ sessionId: null }], [{}], ["s"])).toEqual(["ended a1 -", "pruned - as"]);
});

test("a session with no attempt stands alone", () => {
  const sessions = [{}, { id: "t", ...OPEN }, { id: "u", isTrial: true }, { id: "v" }];
  expect(joined([], sessions, ["v"])).toEqual(["ended - as", "unfinished - at", "trial - au", "pruned - av"]);
});

test.each([
  ["from while it ran", [{ folder: "b", outcome: null, sessionId: null, changedAt: 1 }, {}], ["ended a1 as"]],
  ["from before it was graded again", [{ folder: "b" }, { changedAt: 9 }], ["ended a1 as"]],
  ["from before its retry", [{ folder: "b" }, {}, RETRY], ["replaced a1 as", "ended a2 -"]],
  [
    "that went on by itself",
    [{ folder: "b" }, { ...RETRY, folder: "b", sessionId: "u" }, {}, { ...RETRY, changedAt: 5 }],
    ["replaced a1 as", "replaced b2 -", "ended a2 -"],
  ],
])("a ledger's copy %s adds no episode, in either order", (_, attempts, expected) => {
  for (const order of [attempts, attempts.toSorted((x, y) => Number("folder" in x) - Number("folder" in y))])
    expect(joined(order, [{}])).toEqual(expected);
});

test("two runners that gave one id have an episode each, even if they began at once", () => {
  for (const other of [{ startedAt: 0 }, {}])
    expect(joined([{}, { folder: "b", sessionId: "t", ...other }], [])).toEqual(["ended a1 -", "ended b1 -"]);
});

test("a session's fullest copy is read, and never one from before the rows that the ledger has", () => {
  const [early, later] = [
    { folder: "b", ...OPEN, changedAt: 1 },
    { folder: "c", ...OPEN },
  ];
  expect(joined([{}], [early, {}, later])).toEqual(["ended a1 as"]);
  expect(joined([{}], [early, later])).toEqual(["ended a1 cs"]);
  expect(joined([{ gateway: "shard" }], [early, later])).toEqual(["ended a1 -"]);
});

test("with no ledger, each later attempt replaces one session, since two runners can share an episode's id", () => {
  const ofRunner = (id, attempt, reward) => ({ id, attempt, reward, episodeId: "g-0", groupId: "g", taskId: "t" });
  const sessions = [ofRunner("s", 1, null), ofRunner("t", 1, 1), { ...ofRunner("u", 2, null), ...OPEN }];
  expect(joined([], sessions)).toEqual(["replaced - as", "ended - at", "unfinished - au"]);
});
