// Finds, for each row, the spans that other rows train in the ids that it begins with. No two rows are compared in full.
import type { Trajectory } from "../../common/api.js";

export interface SharedSpan {
  /** The row that trains it. */
  readonly from: Trajectory;
  readonly span: Trajectory["version_spans"][number];
  /** In the prompt's ids followed by the response's. */
  readonly start: number;
  readonly end: number;
  /** Its place among all rows' spans. */
  readonly order: number;
}

/** The ids that a row was the first to have, from where it left the earlier rows. */
interface Branch {
  readonly row: Trajectory;
  /** By the place where each leaves this one, and what it has there. */
  readonly forks: Map<string, Branch>;
  /** Those that end here, by their place. Of equal ones the first is kept. */
  readonly spans: Map<string, SharedSpan>;
}

/** A row follows each branch up to `end`. */
type Path = { readonly branch: Branch; readonly end: number }[];

const idAt = ({ prompt_ids: prompt, response_ids: response }: Trajectory, at: number): number | undefined =>
  at < prompt.length ? prompt[at] : response[at - prompt.length];

const imageAt = ({ images }: Trajectory, at: number): string | undefined =>
  images?.find(({ start }) => start === at)?.digest;

/** They agree before `from`. Two images of one size have the same ids, so ids alone do not show where rows part. */
function commonLength(a: Trajectory, b: Trajectory, from: number): number {
  const other = a.images?.find(({ digest }, at) => digest !== b.images?.[at]?.digest)?.start ?? Infinity;
  let length = from;
  while (length < other && idAt(a, length) !== undefined && idAt(a, length) === idAt(b, length)) length++;
  return length;
}

function follow(roots: Branch["forks"], row: Trajectory): Path {
  const path: Path = [];
  const length = row.prompt_ids.length + row.response_ids.length;
  for (let [forks, end] = [roots, 0]; end < length; ) {
    const key = `${end} ${idAt(row, end)} ${imageAt(row, end)}`;
    const branch: Branch = forks.get(key) ?? { row, forks: new Map(), spans: new Map() };
    forks.set(key, branch);
    [forks, end] = [branch.forks, branch.row === row ? length : commonLength(row, branch.row, end + 1)];
    path.push({ branch, end });
  }
  return path;
}

/** Gives the spans that a row, named by its place, would take over if it alone were kept. The earliest row's comes first. */
export function sharedSpansOf(rows: readonly Trajectory[]): (at: number) => SharedSpan[] {
  const roots: Branch["forks"] = new Map();
  let order = 0;
  const paths = rows.map((from) => {
    const path = follow(roots, from);
    for (const span of from.version_spans) {
      const [start, end] = [from.prompt_ids.length + span.start, from.prompt_ids.length + span.end];
      const [spans, key] = [path.find((step) => step.end >= end)?.branch.spans, `${start} ${end}`];
      if (spans && !spans.has(key)) spans.set(key, { from, span, start, end, order: order++ });
    }
    return path;
  });
  return (at) => {
    const row = rows[at] as Trajectory;
    const [mask, prompt] = [new Uint8Array(row.response_mask), row.prompt_ids.length];
    return (paths[at] ?? [])
      .flatMap(({ branch, end }) => [...branch.spans.values()].filter((span) => span.end <= end))
      .sort((a, b) => a.order - b.order)
      .filter(({ from, start, end }) => {
        if (from === row || start < prompt || mask.subarray(start - prompt, end - prompt).includes(1)) return false;
        mask.fill(1, start - prompt, end - prompt);
        return true;
      });
  };
}
