import type { VNode } from "preact";
import { useState } from "preact/hooks";
import type { TaskChange } from "../../../report/difference.js";
import { signedText } from "../../../report/format.js";
import { score, whole } from "../format.js";
import { Card } from "../parts/layout.js";
import { type Column, Table } from "../parts/table.js";
import { Text } from "../parts/text.js";
import { href, type Route } from "../route.js";

const FIRST_TASKS = 100;

export const SIDES = { before: "Before", after: "After" } as const;
export type Side = keyof typeof SIDES;

/** Those that make up a task's mean reward on one side. */
function episodesOf({ params }: Route, side: Side, task: string): string {
  const step = params[`${side}_step`];
  return href("episodes", { run: params[side], by: step && "step", from: step, task, figure: "reward" });
}

const columnsFor = (route: Route): Column<TaskChange>[] => [
  { title: "Task", cell: (task) => <Text>{task.task_id}</Text> },
  ...(["before", "after"] as const).map((side) => ({
    title: SIDES[side],
    numeric: true,
    cell: (task: TaskChange) => <a href={episodesOf(route, side, task.task_id)}>{score(task[side])}</a>,
  })),
  { title: "Change", numeric: true, cell: ({ before, after }) => signedText(after - before) },
];

/** The tasks whose mean reward rose, or those whose fell. */
export function ChangedTasks({
  route,
  title,
  tasks,
}: {
  route: Route;
  title: string;
  tasks: readonly TaskChange[];
}): VNode {
  const [showsAll, setShowsAll] = useState(false);
  const lines = showsAll ? tasks : tasks.slice(0, FIRST_TASKS);
  return (
    <Card title={`${title}: ${whole(tasks.length)}`}>
      {lines.length > 0 && (
        <div class="short">
          <Table columns={columnsFor(route)} lines={lines} keyOf={(task) => task.task_id} />
        </div>
      )}
      {lines.length < tasks.length && (
        <button type="button" class="more" onClick={() => setShowsAll(true)}>
          Show the other {whole(tasks.length - lines.length)}
        </button>
      )}
    </Card>
  );
}
