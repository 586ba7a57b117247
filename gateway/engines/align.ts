/**
 * `kept` is `ids` with some left out. Gives, for each of `ids`, its index in `kept`, or undefined where it was left
 * out or may have been: of two equal neighbours with one kept, neither is known. Null if `kept` does not fit at all.
 */
export function alignKept(ids: readonly number[], kept: readonly number[]): (number | undefined)[] | null {
  let next = 0;
  const earliest = ids.map((id) => (id === kept[next] ? next++ : undefined));
  if (next < kept.length) return null;
  const latest = ids.toReversed().map((id) => (id === kept[next - 1] ? --next : undefined));
  return latest.reverse().map((index, at) => (index === earliest[at] ? index : undefined));
}
