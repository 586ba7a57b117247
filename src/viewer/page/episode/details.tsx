import type { VNode } from "preact";
import { counted, duration, moment } from "../format.js";
import { Card, Fields } from "../parts/layout.js";
import { Json } from "../parts/text.js";
import { href } from "../route.js";
import type { TabProps } from "./place.js";

export function Details({ episode }: TabProps): VNode {
  const { stageMs, warnings, faults, excluded, rewardInfo, task } = episode;
  const trouble = {
    faults: faults.map(({ code, message, recovered }) => `${code}${recovered ? " (recovered)" : ""}: ${message}`),
    warnings: warnings.map(({ code, detail, count }) => `${code} (${counted(count, "time")}): ${detail}`),
    "left out of rows": excluded.map(({ reason, tokens }) => `${reason}: ${counted(tokens, "token")}`),
  };
  return (
    <>
      <Card title="Episode">
        <Fields
          fields={{
            episode: episode.name,
            attempt: episode.attempt,
            group: episode.group,
            session: episode.session,
            started: moment(episode.started),
            ...Object.fromEntries(Object.entries(stageMs).map(([stage, ms]) => [`time in ${stage}`, duration(ms)])),
            ...Object.fromEntries(Object.entries(trouble).map(([label, lines]) => [label, lines.join("\n")])),
          }}
        />
        {task !== null && <a href={href("episodes", { task })}>All episodes of this task</a>}
      </Card>
      <Card title="Set-up">
        <Fields fields={{ ...episode.setup }} />
      </Card>
      {rewardInfo !== null && (
        <Card title="Reward info">
          <Json value={rewardInfo} />
        </Card>
      )}
    </>
  );
}
