// Two runs, or two weight versions, compared.
import type { ComponentChildren, VNode } from "preact";
import type { Difference, Gain } from "../../../report/difference.js";
import type { Health } from "../../../report/figures.js";
import { signedText } from "../../../report/format.js";
import type { DifferenceDetail, RunLine } from "../../api.js";
import { counted, decimal, percent, score, whole } from "../format.js";
import { Choice } from "../parts/controls.js";
import { Answered, Card, Notice } from "../parts/layout.js";
import { Tag } from "../parts/marks.js";
import type { ViewProps } from "../parts/runs.js";
import { MeanReward, PassAt, Score } from "../parts/scores.js";
import { type Column, Table } from "../parts/table.js";
import { Text } from "../parts/text.js";
import { useAnswer } from "../use-answer.js";
import { ChangedTasks, SIDES, type Side } from "./won-and-lost.js";

/** It takes the server much longer than a list does. */
const seldom = (): number => 10_000;

const GAINS: readonly Column<readonly [string, Gain]>[] = [
  { title: "Score", cell: ([name]) => name },
  { title: "Difference", numeric: true, cell: ([, gain]) => <Score {...gain} shown={signedText} /> },
  { title: SIDES.before, numeric: true, cell: ([, { before }]) => score(before) },
  { title: SIDES.after, numeric: true, cell: ([, { after }]) => score(after) },
];

function basisOf({ paired, shared_tasks: shared, only_before: before, only_after: after, tied }: Difference): string {
  if (!paired)
    return "The sides share too few tasks to pair them, so each is taken whole. Brackets hold 95% intervals.";
  const others =
    before + after > 0 ? ` It leaves out ${counted(before + after, "task")} with a reward on one side only.` : "";
  return `On the ${counted(shared, "task")} that both sides have, with ${whole(tied)} tied.${others} Brackets hold 95% intervals.`;
}

function Gains({ difference }: { difference: Difference }): VNode {
  const passes = difference.pass_at_k.map((gain) => [`pass@${gain.k}`, gain] as const);
  return (
    <Card title="Difference" note={basisOf(difference)}>
      <Table
        columns={GAINS}
        lines={[["Mean reward", difference.reward] as const, ...passes]}
        keyOf={([name]) => name}
      />
    </Card>
  );
}

type Row = readonly [name: string, cell: (health: Health) => ComponentChildren];

function WholeSides(sides: DifferenceDetail): VNode {
  const ks = new Set([sides.before, sides.after].flatMap(({ health }) => health.passAtK.map(({ k }) => k)));
  const rows: Row[] = [
    ["Mean reward", (health) => <MeanReward health={health} />],
    ...[...ks].sort((a, b) => a - b).map((k): Row => [`pass@${k}`, (health) => <PassAt health={health} k={k} />]),
    ["Tasks scored", (health) => whole(health.tasks)],
    ["Episodes", (health) => whole(health.episodes)],
    ["Failed attempts", (health) => percent(health.failureShare)],
    ["Turns per episode", (health) => decimal(health.turnsPerEpisode)],
    ["Prompt tokens per episode", (health) => whole(health.promptTokensPerEpisode)],
    ["Sampled tokens per episode", (health) => whole(health.sampledTokensPerEpisode)],
  ];
  const column = (side: Side): Column<Row> => ({
    title: SIDES[side],
    numeric: true,
    cell: ([, cell]) => cell(sides[side].health),
  });
  return (
    <Card title="Each side" note="Over all of its tasks">
      <Table
        columns={[{ title: "Figure", cell: ([name]) => name }, column("before"), column("after")]}
        lines={rows}
        keyOf={([name]) => name}
      />
    </Card>
  );
}

const Changes = ({ changes }: Pick<DifferenceDetail, "changes">): VNode => (
  <Card title="What changed" note={changes.length > 0 ? "Causes first" : "Nothing differs by more than noise."}>
    <ul class="changes">
      {changes.map(({ tier, text }) => (
        <li key={text}>
          <Tag>{tier === "effect" ? "effect" : "cause"}</Tag> <Text>{text}</Text>
        </li>
      ))}
    </ul>
  </Card>
);

/** A name can be that of several runs. */
function labelOf({ id, name, purpose }: RunLine, runs: readonly RunLine[]): string {
  const isShared = runs.some((other) => other.name === name && other.id !== id);
  return `${name}${isShared ? ` ${id}` : ""}${purpose === "eval" ? " (evaluation)" : ""}`;
}

function SideChoice({ route, runs, side, steps = [] }: ViewProps & { side: Side; steps?: readonly string[] }): VNode {
  return (
    <div class="filters">
      <Choice
        route={route}
        name={side}
        label={SIDES[side]}
        none={null}
        choices={runs.map((run) => [run.id, labelOf(run, runs)])}
        resets={`${side}_step`}
      />
      <Choice
        route={route}
        name={`${side}_step`}
        label={`Weights ${side}`}
        none="All versions"
        choices={steps.map((version, at) => [`${at + 1}`, `Version ${version}, step ${at + 1}`])}
      />
    </div>
  );
}

export function DifferencePage(props: ViewProps): VNode {
  const { route } = props;
  const { before, before_step, after, after_step } = route.params;
  const asked = useAnswer("difference", route.params, { againMs: seldom });
  return (
    <>
      <header class="title">
        <h1>Comparison</h1>
        <a
          class="button last"
          href={route.with({ before: after, before_step: after_step, after: before, after_step: before_step })}
        >
          Swap sides
        </a>
      </header>
      <div class="halves">
        <SideChoice {...props} side="before" steps={asked.answer?.before.steps} />
        <SideChoice {...props} side="after" steps={asked.answer?.after.steps} />
      </div>
      <Answered asked={asked}>
        {(answer) => (
          <>
            {answer.difference ? (
              <>
                <Gains difference={answer.difference} />
                <div class="halves">
                  <ChangedTasks route={route} title="Tasks won" tasks={answer.difference.won} />
                  <ChangedTasks route={route} title="Tasks lost" tasks={answer.difference.lost} />
                </div>
              </>
            ) : (
              <Notice>One side has no reward yet, so there is no difference to give.</Notice>
            )}
            <div class="halves">
              <WholeSides {...answer} />
              <Changes changes={answer.changes} />
            </div>
          </>
        )}
      </Answered>
    </>
  );
}
