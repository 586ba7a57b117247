// The tabs for what an episode left behind: its diff, and its logs.
import type { VNode } from "preact";
import type { EpisodeDetail, Excerpt, OutputDetail } from "../../api.js";
import { whole } from "../format.js";
import { Answered, Card, Empty, Notice } from "../parts/layout.js";
import { LongText, Text } from "../parts/text.js";
import { type Asked, once, useAnswer } from "../use-answer.js";
import { gradeStampOf, type TabProps } from "./place.js";

const FIRST_CHARS = 30_000;
export const LOGS = { grading: "Grader's log", agent: "Agent's log", result: "Agent's result", setup: "Setup's log" };

const useOutputs = (episode: EpisodeDetail): Asked<OutputDetail> =>
  useAnswer("outputs", { id: episode.id }, { againMs: once, stamp: gradeStampOf(episode) });

const absence = ({ outcome }: EpisodeDetail, what: string): string =>
  outcome === "running" ? "This is stored when the episode ends." : `No ${what} was kept.`;

const Output = ({ excerpt, render }: { excerpt: Excerpt; render?: (text: string) => VNode[] }): VNode => (
  <>
    <LongText text={excerpt.text} chars={FIRST_CHARS} render={render} />
    {excerpt.cut > 0 && (
      <Notice>{`${whole(excerpt.cut)} more characters are in the store, for rollcage export.`}</Notice>
    )}
  </>
);

const SIGNS = new Map([
  ["+", "added"],
  ["-", "removed"],
]);

function diffLines(text: string): VNode[] {
  let inHunk = false;
  return text
    .replace(/\n$/, "")
    .split("\n")
    .map((line, at) => {
      const [isFile, isHunk] = [line.startsWith("diff --git "), line.startsWith("@@")];
      inHunk = isHunk || (inHunk && !isFile);
      const kind = isFile ? "file" : inHunk && !isHunk ? SIGNS.get(line.charAt(0)) : "muted";
      return (
        <div key={at} class={kind}>
          <Text>{line}</Text>
        </div>
      );
    });
}

export const Diff = ({ episode }: TabProps): VNode => (
  <Answered asked={useOutputs(episode)}>
    {({ diff }) =>
      diff?.text ? (
        <section class="card diff">
          <Output excerpt={diff} render={diffLines} />
        </section>
      ) : (
        <Empty>{diff ? "The agent changed no file." : absence(episode, "diff")}</Empty>
      )
    }
  </Answered>
);

export const Logs = ({ episode }: TabProps): VNode => (
  <Answered asked={useOutputs(episode)}>
    {({ logs }) => {
      const cards = (Object.keys(LOGS) as (keyof typeof LOGS)[]).flatMap((name) => {
        const log = logs[name];
        return log ? (
          <Card key={name} title={LOGS[name]}>
            {log.text ? <Output excerpt={log} /> : <p class="muted">Nothing was printed.</p>}
          </Card>
        ) : (
          []
        );
      });
      return cards.length > 0 ? <div class="stack">{cards}</div> : <Empty>{absence(episode, "log")}</Empty>;
    }}
  </Answered>
);
