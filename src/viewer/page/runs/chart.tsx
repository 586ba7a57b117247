import {
  type ActiveElement,
  BarController,
  BarElement,
  CategoryScale,
  type ChartData,
  Chart as ChartJs,
  type ChartOptions,
  LinearScale,
  LineController,
  LineElement,
  PointElement,
  Tooltip,
} from "chart.js";
import type { VNode } from "preact";
import { useEffect, useRef } from "preact/hooks";
import { intervalText } from "../../../report/format.js";
import type { Interval } from "../../../report/intervals.js";
import { GREY, tint } from "../colours.js";
import { Empty } from "../parts/layout.js";
import { visible } from "../parts/text.js";
import { errorBars } from "./error-bars.js";

ChartJs.register(
  BarController,
  BarElement,
  CategoryScale,
  LinearScale,
  LineController,
  LineElement,
  PointElement,
  Tooltip,
);
ChartJs.defaults.color = GREY;
ChartJs.defaults.font = { ...ChartJs.defaults.font, family: "Inter, system-ui, sans-serif", size: 11 };

export interface Series {
  readonly label: string;
  readonly colour: string;
  readonly values: readonly (number | null)[];
  onPick(at: number): void;
}

interface ChartProps {
  readonly title: string;
  /** Bars are stacked. */
  readonly type: "line" | "bar";
  readonly axis: string;
  readonly labels: readonly string[];
  readonly series: readonly Series[];
  readonly format: (value: number | null) => string;
  readonly max?: number | undefined;
  /** Those of the first series' values. */
  readonly intervals: readonly (Interval | null)[];
}

/** With more points than this, a line has no marks on it. */
const MARKED_POINTS = 60;

const dataOf = ({ labels, series }: ChartProps): ChartData<"line" | "bar"> => ({
  labels: labels.map(visible),
  datasets: series.map(({ label, colour, values }) => ({
    label: visible(label),
    data: [...values],
    borderColor: colour,
    backgroundColor: colour,
    // A sliver tells a zero from no value.
    minBarLength: series.length === 1 ? 2 : 0,
  })),
});

/** Of the marks that stand above one label, the one that a click at this height means. */
function nearestTo(y: number, marks: readonly ActiveElement[]): ActiveElement | undefined {
  function distance({ element }: ActiveElement): number {
    if (!(element instanceof BarElement)) return Math.abs(element.y - y);
    const { y: end, base } = element.getProps(["y", "base"]);
    const outside = Math.max(Math.min(Number(end), base) - y, y - Math.max(Number(end), base), 0);
    return end === base ? Number.MAX_VALUE : outside;
  }
  return marks.toSorted((a, b) => distance(a) - distance(b))[0];
}

function optionsOf({ type, axis, labels, series, intervals, format, max }: ChartProps): ChartOptions<"line" | "bar"> {
  const stacked = type === "bar";
  const ends = intervals.flatMap((each) => (each ? [each.low, each.high] : []));
  return {
    animation: false,
    maintainAspectRatio: false,
    interaction: { mode: "index", intersect: false },
    datasets: {
      line: { borderWidth: 2, pointRadius: labels.length > MARKED_POINTS ? 0 : 2.5, spanGaps: true, clip: 6 },
      bar: { maxBarThickness: 48, barPercentage: 1, categoryPercentage: labels.length > MARKED_POINTS ? 1 : 0.8 },
    },
    scales: {
      x: {
        stacked,
        offset: true,
        grid: { display: false },
        ticks: { maxRotation: 0, autoSkipPadding: 24 },
        title: { display: true, text: axis, padding: 0 },
      },
      y: {
        stacked,
        max,
        beginAtZero: true,
        ...(ends.length > 0 && { suggestedMin: Math.min(...ends), suggestedMax: Math.max(...ends) }),
        border: { display: false },
        grid: { color: tint(GREY, 0.18) },
        ticks: { maxTicksLimit: 6, callback: (value) => format(Number(value)) },
      },
    },
    plugins: {
      tooltip: {
        callbacks: {
          title: ([first]) => `${axis} ${first?.label}`,
          label: ({ dataset, parsed }) => ` ${dataset.label}: ${format(parsed.y)}`,
          afterLabel({ dataIndex }) {
            const interval = intervals[dataIndex];
            return interval ? ` 95% interval ${intervalText(interval)}` : "";
          },
        },
      },
    },
    onClick({ y }, marks) {
      const drawn = marks.filter(({ datasetIndex, index }) => series[datasetIndex]?.values[index] !== null);
      const picked = nearestTo(y ?? 0, drawn);
      if (picked) series[picked.datasetIndex]?.onPick(picked.index);
    },
  };
}

function Canvas(props: ChartProps): VNode {
  const canvas = useRef<HTMLCanvasElement>(null);
  const chart = useRef<ChartJs<"line" | "bar">>(null);
  const intervals = useRef(props.intervals);
  useEffect(() => {
    if (!canvas.current) return;
    intervals.current = props.intervals;
    const plugins = [errorBars(() => intervals.current)];
    chart.current ??= new ChartJs(canvas.current, { type: props.type, data: { datasets: [] }, plugins });
    Object.assign(chart.current, { data: dataOf(props), options: optionsOf(props) }).update();
  });
  useEffect(() => () => chart.current?.destroy(), []);
  return <canvas ref={canvas} role="img" aria-label={`${props.title}. The table below has the figures.`} />;
}

export function Chart(props: ChartProps): VNode {
  const series = props.series.filter(({ values }) => values.some((value) => value !== null));
  if (series.length === 0) return <Empty>Nothing to chart yet.</Empty>;
  return (
    <>
      <div class="chart">
        <Canvas key={props.type} {...props} series={series} />
      </div>
      <ul class="legend">
        {series.map(({ label, colour }) => (
          <li key={label}>
            <span class="swatch" style={{ background: colour }} />
            {visible(label)}
          </li>
        ))}
      </ul>
    </>
  );
}
