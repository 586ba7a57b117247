import type { VNode } from "preact";
import type { Figure } from "../../queries.js";
import { Text } from "../parts/text.js";
import type { Params, Route } from "../route.js";

const FIGURES = new Map<string | undefined, string>(
  Object.entries({
    ended: "ended",
    scored: "counted in the scores",
    reward: "counted in the mean reward",
    outcomes: "ended, or failed and retried",
    signal: "with two rewards or more",
    setup: "with a time in setup",
    model: "with a time in model calls",
    agent: "with a time in the agent",
    grading: "with a time in grading",
    rows: "with a fair try",
    calls: "with a fair try and known calls",
  } satisfies Record<Figure, string>),
);

function pointText({ by, from, to = from }: Route["params"], label: string): string {
  const many = from === to ? "" : "s";
  return by === "group" ? `group${many} ${label}` : `version${many} ${label}, step${many} ${from}${many && `–${to}`}`;
}

/** Filters that a link has set and no field shows. A click removes one. */
export function Chips({ route, point }: { route: Route; point: string | null }): VNode {
  const { group, task, key, value, figure } = route.params;
  const chips: [string | null | undefined, Params][] = [
    [point === null ? null : pointText(route.params, point), { by: null, from: null, to: null }],
    [group && `group ${group}`, { group: null }],
    [task && `task ${task}`, { task: null }],
    [key && value && (value === "null" ? `no ${key}` : `${key} ${value}`), { value: null }],
    [FIGURES.get(figure), { figure: null }],
  ];
  return (
    <>
      {chips.map(
        ([text, without]) =>
          text && (
            <a key={text} class="tag accent" title="Remove this filter" href={route.with({ ...without, page: null })}>
              <Text>{text}</Text> ×
            </a>
          ),
      )}
    </>
  );
}
