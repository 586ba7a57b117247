// Mean reward and pass@k, each with its 95% interval.
import type { VNode } from "preact";
import type { Health } from "../../../report/figures.js";
import { intervalText } from "../../../report/format.js";
import type { Interval } from "../../../report/intervals.js";
import { score } from "../format.js";
import type { Column } from "./table.js";

interface ScoreProps {
  readonly value: number | null | undefined;
  readonly interval: Interval | null | undefined;
  readonly shown?: (value: number | null) => string;
}

export const Score = ({ value, interval, shown = score }: ScoreProps): VNode => (
  <>
    {shown(value ?? null)}
    {interval && (
      <span class="interval" title="95% interval">
        {` (${intervalText(interval, shown)})`}
      </span>
    )}
  </>
);

export const MeanReward = ({ health }: { health: Health }): VNode => (
  <Score value={health.meanReward} interval={health.rewardInterval} />
);

export function PassAt({ health, k }: { health: Health; k: number }): VNode {
  const found = health.passAtK.find((each) => each.k === k);
  return <Score value={found?.value} interval={found?.interval} />;
}

/** A table has room for the smallest k and the largest. */
export const scoreColumns = (ks: readonly number[]): Column<{ readonly health: Health }>[] => [
  { title: "Mean reward", numeric: true, cell: ({ health }) => <MeanReward health={health} /> },
  ...[...new Set(ks)]
    .sort((a, b) => a - b)
    .filter((_, at, all) => at === 0 || at === all.length - 1)
    .map(
      (k): Column<{ readonly health: Health }> => ({
        title: `pass@${k}`,
        numeric: true,
        cell: ({ health }) => <PassAt health={health} k={k} />,
      }),
    ),
];
