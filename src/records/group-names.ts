// Keeps apart the groups to which separate runners gave one id, since they share no baseline. It is pure.
import { groupBy } from "../../common/group-by.js";
import { type AttemptHead, isCopy, type Joined, placeOf } from "./join.js";

/** Takes the first attempt that each ledger has in a group, and gives the group's name in each ledger's folder. */
function namesByFolder(firsts: readonly AttemptHead[]): Map<string, string> {
  const distinct: AttemptHead[] = [];
  const inOrder = firsts.toSorted(
    (a, b) => a.startedAt - b.startedAt || String(a.sessionId).localeCompare(String(b.sessionId)),
  );
  return new Map(
    inOrder.map((first) => {
      const place = distinct.findIndex((other) => isCopy(first, other)) + 1 || distinct.push(first);
      return [first.folder, place === 1 ? first.groupId : `${first.groupId}~${place}`];
    }),
  );
}

/**
 * The group that began first keeps the id, and the next is `ID~2`. A store's copy has the same first attempt, and so the
 * same group. `attempts` must hold each ledger's first in these groups, before any other of that ledger's.
 */
export function withGroupsApart(joined: readonly Joined[], attempts: readonly AttemptHead[]): Joined[] {
  const names = new Map<string | null, Map<string, string>>();
  for (const [groupId, some] of groupBy(attempts, (each) => each.groupId)) {
    const firsts = [...groupBy(some, ({ folder }) => folder).values()].flatMap(([first]) => first ?? []);
    if (firsts.length > 1) names.set(groupId, namesByFolder(firsts));
  }
  return joined.map((each) => {
    const groupName = names.get(placeOf(each).groupId)?.get((each.attempt ?? each.session)?.folder ?? "");
    return groupName === undefined ? each : { ...each, groupName };
  });
}
