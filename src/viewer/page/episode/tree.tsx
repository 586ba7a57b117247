import type { VNode } from "preact";
import { groupBy } from "../../../../common/group-by.js";
import type { TurnNode } from "../../api.js";
import { counted, whole } from "../format.js";
import { Tag } from "../parts/marks.js";
import { Text } from "../parts/text.js";
import type { Place, TabProps } from "./place.js";
import { NoTurns } from "./rows.js";

/** A line of turns, each with the lines that leave it just before that turn. */
type Line = { readonly turn: TurnNode; readonly forks: readonly Line[] }[];

/** A line goes on with its deepest child, which keeps the nesting shallow however often a history forks. */
function linesOf(turns: readonly TurnNode[]): Line[] {
  const children = groupBy(turns, ({ parent }) => parent);
  const depths = new Map<number | null, number>();
  const depthOf = ({ index }: TurnNode): number => depths.get(index) ?? 0;
  for (const turn of turns.toReversed())
    depths.set(turn.parent, Math.max(depths.get(turn.parent) ?? 0, depthOf(turn) + 1));

  function lineFrom(first: TurnNode): Line {
    const line: Line = [{ turn: first, forks: [] }];
    for (let next = children.get(first.index); next; ) {
      const turn = next.reduce((deepest, each) => (depthOf(each) >= depthOf(deepest) ? each : deepest));
      line.push({ turn, forks: next.filter((each) => each !== turn).map(lineFrom) });
      next = children.get(turn.index);
    }
    return line;
  }
  return (children.get(null) ?? []).map(lineFrom);
}

export function TurnTags({ turn }: { turn: TurnNode }): VNode {
  const versions = turn.versions.some((each) => each !== null) && turn.versions.map((each) => each ?? "unknown");
  return (
    <span class="bar last">
      {turn.label && <Tag>{turn.label}</Tag>}
      {!turn.delivered && <Tag tone="warn">undelivered</Tag>}
      {turn.finishReason === "length" && <Tag tone="warn">length stop</Tag>}
      {versions && <Tag>{`version ${versions.join(" → ")}`}</Tag>}
      <span class="muted" title={`After a prompt of ${whole(turn.promptTokens)}`}>
        {counted(turn.replyTokens, "token")}
      </span>
    </span>
  );
}

const Turns = ({ line, place }: { line: Line; place: Place }): VNode => (
  <ol class="line">
    {line.map(({ turn, forks }) => (
      <li key={turn.index}>
        {forks.map((fork) => (
          <Turns key={fork[0]?.turn.index} line={fork} place={place} />
        ))}
        {turn.branch && (
          <p class="difference">
            <strong>{turn.branch.reason}</strong> <Text>{turn.branch.detail}</Text>
          </p>
        )}
        <a class="turn" href={place.with({ tab: "transcript", row: turn.row, turn: turn.index })}>
          <strong>Turn {turn.index}</strong>
          {turn.row === null ? <Tag>in no row</Tag> : <Tag tone="accent">{`row ${turn.row}`}</Tag>}
          <span class="preview mono">
            <Text>{turn.preview}</Text>
          </span>
          <TurnTags turn={turn} />
        </a>
      </li>
    ))}
  </ol>
);

export function Tree(props: TabProps): VNode {
  const { episode, place } = props;
  if (!episode.tree?.length) return <NoTurns {...props} />;
  return (
    <>
      {linesOf(episode.tree).map((line) => (
        <section key={line[0]?.turn.index} class="card">
          <Turns line={line} place={place} />
        </section>
      ))}
    </>
  );
}
