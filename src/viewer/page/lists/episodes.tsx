import type { VNode } from "preact";
import type { EpisodeLine, EpisodeListing } from "../../api.js";
import { duration, moment, NONE, score, whole } from "../format.js";
import { Choice, Field, RewardFields, VersionFields } from "../parts/controls.js";
import { Outcome, Tag } from "../parts/marks.js";
import { usePair } from "../parts/pair.js";
import type { ViewProps } from "../parts/runs.js";
import type { Column } from "../parts/table.js";
import { Text } from "../parts/text.js";
import { href } from "../route.js";
import { live, useAnswer } from "../use-answer.js";
import { Listed, withRun } from "./listed.js";

const SEARCHING_MS = 50;

const TRAITS = {
  branches: "Several rows",
  malformed: "A malformed call",
  length: "A length stop",
  overflow: "An overflow",
  replaced: "Been replaced",
};

const COLUMNS: readonly Column<EpisodeLine>[] = [
  {
    title: "Task",
    sort: "task",
    cell: ({ id, task, name }) => (
      <a href={href("episode", { id })}>
        <Text>{task ?? name}</Text>
      </a>
    ),
  },
  { title: "Reward", sort: "reward", numeric: true, cell: ({ reward }) => score(reward) },
  {
    title: "Outcome",
    sort: "outcome",
    cell: ({ outcome, replaced }) => (
      <>
        <Outcome outcome={outcome} /> {replaced && <Tag>replaced</Tag>}
      </>
    ),
  },
  { title: "Version", sort: "version", numeric: true, cell: ({ version }) => <Text>{version ?? NONE}</Text> },
  { title: "Turns", sort: "turns", numeric: true, cell: ({ turns }) => whole(turns) },
  { title: "Rows", sort: "rows", numeric: true, cell: ({ rows }) => whole(rows) },
  { title: "Trained tokens", sort: "tokens", numeric: true, cell: ({ tokens }) => whole(tokens) },
  { title: "Time", sort: "ms", numeric: true, cell: ({ ms }) => duration(ms) },
  { title: "Started", sort: "started", cell: ({ started }) => moment(started) },
  {
    title: "Episode",
    cell: ({ name }) => (
      <span class="mono muted">
        <Text>{name}</Text>
      </span>
    ),
  },
];

const againMs = ({ unsearched }: EpisodeListing): number => (unsearched > 0 ? SEARCHING_MS : live());

export function EpisodeList(props: ViewProps): VNode {
  const { route } = props;
  const asked = useAnswer("episodes", route.params, { againMs });
  const pair = usePair<EpisodeLine>((a, b) => href("compare", { a: a.id, b: b.id }));
  const unsearched = asked.answer?.unsearched ?? 0;
  const outcomes = (asked.answer?.outcomes ?? []).map((name) => [name, name] as const);
  return (
    <>
      <div class="filters">
        <Field route={route} name="q" label="Search" hint="Task, id or cause" />
        <Field route={route} name="said" label="In the transcript" hint="A phrase" />
        <Choice route={route} name="outcome" label="Outcome" choices={outcomes} />
        <Choice route={route} name="has" label="Has" choices={Object.entries(TRAITS)} />
        <RewardFields route={route} />
        <VersionFields route={route} />
      </div>

      <Listed
        route={route}
        asked={asked}
        noun="episode"
        columns={[pair.column, ...withRun(COLUMNS, props)]}
        keyOf={({ id }) => id}
      >
        {unsearched > 0 && <span class="muted">so far, with {whole(unsearched)} to search</span>}
        {pair.button}
      </Listed>
    </>
  );
}
