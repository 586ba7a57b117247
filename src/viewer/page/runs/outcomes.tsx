import type { VNode } from "preact";
import type { RunLine } from "../../api.js";
import { whole } from "../format.js";
import { Outcome } from "../parts/marks.js";
import { href, type Params } from "../route.js";

type Count = readonly [outcome: string, count: number, filters: Params];

/** How many episodes have each outcome, and how many attempts failed before a retry. Each count opens its list. */
export function OutcomeCounts({ run: { id, health } }: { run: RunLine }): VNode {
  const { outcomes, failures, running } = health;
  const counts: Count[] = [
    ...Object.entries(outcomes).map(([outcome, count]): Count => [outcome, count, { figure: "ended" }]),
    ["running", running, {}],
    ...Object.entries(failures).map(
      ([outcome, count]): Count => [outcome, count - (outcomes[outcome] ?? 0), { has: "replaced" }],
    ),
  ];
  return (
    <ul class="bar counts" aria-label="Outcomes">
      {counts
        .filter(([, count]) => count > 0)
        .map(([outcome, count, filters]) => {
          const url = href("episodes", { run: id, outcome, ...filters });
          return (
            <li key={url}>
              <a class="button" href={url}>
                <Outcome outcome={outcome} />
                {filters.has && ", then retried"} <strong>{whole(count)}</strong>
              </a>
            </li>
          );
        })}
    </ul>
  );
}
