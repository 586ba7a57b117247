// A run by task. Grouped by a key of the tasks' metadata, it lists that key's values, each of which opens its tasks.
import type { VNode } from "preact";
import type { TaskLine } from "../../../report/breakdown.js";
import type { ValueLine } from "../../api.js";
import { decimal, score, whole } from "../format.js";
import { Choice, Field, RewardFields, VersionFields } from "../parts/controls.js";
import type { ViewProps } from "../parts/runs.js";
import { scoreColumns } from "../parts/scores.js";
import type { Column } from "../parts/table.js";
import { Text } from "../parts/text.js";
import { href, type Route } from "../route.js";
import { useAnswer } from "../use-answer.js";
import { Listed } from "./listed.js";

const BY_NAME = { sort: "task", order: "asc" };

const taskColumns = ({ run, by, from, to, key, value }: Route["params"]): Column<TaskLine>[] => [
  {
    title: "Task",
    sort: "task",
    cell: ({ task_id: task }) => (
      <a href={href("episodes", { run, by, from, to, key, value, task, figure: "scored" })}>
        <Text>{task}</Text>
      </a>
    ),
  },
  { title: "Mean reward", sort: "reward", numeric: true, cell: (task) => score(task.mean_reward) },
  {
    title: "Passed",
    sort: "passed",
    numeric: true,
    cell: (task) => `${whole(task.passed)} of ${whole(task.rewarded)}`,
  },
  { title: "Episodes", sort: "episodes", numeric: true, cell: (task) => whole(task.episodes) },
  { title: "Turns", sort: "turns", numeric: true, cell: (task) => decimal(task.turns_per_episode) },
  { title: "Prompt tokens", sort: "prompt", numeric: true, cell: (task) => whole(task.prompt_tokens_per_episode) },
  { title: "Sampled tokens", sort: "sampled", numeric: true, cell: (task) => whole(task.sampled_tokens_per_episode) },
];

const valueColumns = (route: Route, ks: readonly number[]): Column<ValueLine>[] => [
  {
    title: "Value",
    cell: ({ value }) => (
      <a href={route.with({ value: JSON.stringify(value), page: null })}>
        {value ? <Text>{value}</Text> : <em>{value === null ? "none" : "empty"}</em>}
      </a>
    ),
  },
  ...scoreColumns(ks),
  { title: "Tasks scored", numeric: true, cell: ({ health }) => whole(health.tasks) },
  { title: "Episodes", numeric: true, cell: ({ health }) => whole(health.episodes) },
  { title: "Prompt tokens", numeric: true, cell: ({ health }) => whole(health.promptTokensPerEpisode) },
  { title: "Sampled tokens", numeric: true, cell: ({ health }) => whole(health.sampledTokensPerEpisode) },
];

const KeyChoice = ({ route, keys = [] }: { route: Route; keys: readonly string[] | undefined }): VNode => (
  <Choice
    route={route}
    name="key"
    label="Group by metadata"
    none={keys.length > 0 ? "No grouping" : "The tasks have none"}
    choices={keys.map((key) => [key, key])}
    resets="value"
  />
);

function Tasks({ route }: { route: Route }): VNode {
  const asked = useAnswer("tasks", route.params);
  return (
    <>
      <div class="filters">
        <KeyChoice route={route} keys={asked.answer?.keys} />
        <Field route={route} name="q" label="Search" hint="Task" />
        <RewardFields route={route} />
        <VersionFields route={route} />
      </div>

      <Listed
        route={route}
        asked={asked}
        noun="task"
        columns={taskColumns(route.params)}
        keyOf={(task) => task.task_id}
        usual={BY_NAME}
      />
    </>
  );
}

function Values({ route }: { route: Route }): VNode {
  const asked = useAnswer("values", route.params);
  return (
    <>
      <div class="filters">
        <KeyChoice route={route} keys={asked.answer?.keys} />
        <VersionFields route={route} />
      </div>

      <Listed
        route={route}
        asked={asked}
        noun="value"
        columns={valueColumns(route, asked.answer?.ks ?? [])}
        keyOf={({ value }) => JSON.stringify(value)}
      />
    </>
  );
}

export const TaskList = ({ route }: ViewProps): VNode =>
  route.params.key && !route.params.value ? <Values route={route} /> : <Tasks route={route} />;
