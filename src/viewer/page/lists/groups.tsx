import type { VNode } from "preact";
import type { GroupLine } from "../../api.js";
import { moment, NONE, score, whole } from "../format.js";
import { Choice, Field, RewardFields, VersionFields } from "../parts/controls.js";
import { Rewards, Tag } from "../parts/marks.js";
import type { ViewProps } from "../parts/runs.js";
import type { Column } from "../parts/table.js";
import { Text } from "../parts/text.js";
import { href } from "../route.js";
import { useAnswer } from "../use-answer.js";
import { Listed, withRun } from "./listed.js";

const SIGNALS = { mixed: "Mixed", equal: "All equal" };

const COLUMNS: readonly Column<GroupLine>[] = [
  {
    title: "Task",
    sort: "task",
    cell: ({ id, run, task }) => (
      <a href={href("episodes", { run, group: id })}>
        <Text>{task ?? id}</Text>
      </a>
    ),
  },
  { title: "Rewards", cell: ({ members }) => <Rewards episodes={members} hrefOf={(id) => href("episode", { id })} /> },
  { title: "Mean", sort: "reward", numeric: true, cell: ({ reward }) => score(reward) },
  { title: "Spread", sort: "spread", numeric: true, cell: ({ spread }) => score(spread) },
  {
    title: "Signal",
    cell: ({ extremes, spread }) =>
      extremes ? (
        <a href={href("compare", { a: extremes[0], b: extremes[1] })}>Best and worst</a>
      ) : (
        spread === 0 && <Tag tone="warn">no signal</Tag>
      ),
  },
  { title: "Episodes", sort: "episodes", numeric: true, cell: ({ episodes }) => whole(episodes) },
  { title: "Version", sort: "version", numeric: true, cell: ({ version }) => <Text>{version ?? NONE}</Text> },
  { title: "Started", sort: "started", cell: ({ started }) => moment(started) },
];

export function GroupList(props: ViewProps): VNode {
  const { route } = props;
  return (
    <>
      <div class="filters">
        <Field route={route} name="q" label="Search" hint="Task or id" />
        <Choice route={route} name="signal" label="Rewards" choices={Object.entries(SIGNALS)} />
        <RewardFields route={route} />
        <VersionFields route={route} />
      </div>

      <Listed
        route={route}
        asked={useAnswer("groups", route.params)}
        noun="group"
        columns={withRun(COLUMNS, props)}
        keyOf={({ id }) => id}
      />
    </>
  );
}
