import type { VNode } from "preact";
import type { Health } from "../../../report/figures.js";
import type { RunDetail } from "../../api.js";
import { decimal, percent, whole } from "../format.js";
import { Answered, Card, Fields, Figures, Links, Notice } from "../parts/layout.js";
import { MeanReward, PassAt } from "../parts/scores.js";
import { href, type Route } from "../route.js";
import { useAnswer } from "../use-answer.js";
import { Gaps } from "./gaps.js";
import { OutcomeCounts } from "./outcomes.js";
import { Charts, PointTable } from "./points.js";

const Totals = ({ health }: { health: Health }): VNode => (
  <div class="totals">
    <Figures
      figures={{
        "Mean reward": <MeanReward health={health} />,
        ...Object.fromEntries(health.passAtK.map(({ k }) => [`pass@${k}`, <PassAt key={k} health={health} k={k} />])),
      }}
    />
    <Figures
      figures={{
        "Tasks scored": whole(health.tasks),
        Episodes: whole(health.episodes),
        "Failed attempts": percent(health.failureShare),
        "Groups with no signal": percent(health.noSignalShare),
        "Rows per episode": decimal(health.rowsPerEpisode),
        "Prompt tokens per episode": whole(health.promptTokensPerEpisode),
      }}
    />
  </div>
);

const firstAndLast = ({ id, points }: RunDetail): string =>
  href("difference", { before: id, before_step: 1, after: id, after_step: points.at(-1)?.to });

export function Overview({ route }: { route: Route }): VNode {
  return (
    <Answered asked={useAnswer("run", route.params)}>
      {(run) => (
        <>
          {run.gapFaults.map((text) => (
            <Notice key={text}>{text}</Notice>
          ))}
          <Totals health={run.health} />
          <OutcomeCounts run={run} />
          <div class="bar">
            <Links
              kind="segments"
              label="The charts' axis"
              current={run.by === "step" ? "version" : "group"}
              choices={{ version: "By weight version", group: "By group, in order" }}
              hrefOf={(by) => route.with({ by })}
            />
            <span class="muted">Brackets hold 95% intervals. Click a chart to list what is behind a point.</span>
            {run.by === "step" && run.points.length > 1 && (
              <a class="button last" href={firstAndLast(run)}>
                Compare versions
              </a>
            )}
          </div>
          <Charts run={run} />
          <PointTable run={run} />
          {run.gaps.length > 0 && <Gaps gaps={run.gaps} />}
          <Card title="Settings">
            <Fields fields={{ id: run.id, ...run.settings }} />
          </Card>
        </>
      )}
    </Answered>
  );
}
