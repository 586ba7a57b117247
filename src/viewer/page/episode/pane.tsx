// One episode: its heading, and the tab that the URL names.
import type { VNode } from "preact";
import type { EpisodeDetail } from "../../api.js";
import { duration, NONE, score, whole } from "../format.js";
import { Answered, Figures, Links } from "../parts/layout.js";
import { Outcome, Purpose, Rewards, Tag } from "../parts/marks.js";
import { Text } from "../parts/text.js";
import { href, type Route } from "../route.js";
import { useAnswer } from "../use-answer.js";
import { Cause } from "./cause.js";
import { Details } from "./details.js";
import { Diff, Logs } from "./outputs.js";
import { Beside, useSides } from "./parting.js";
import { type Place, sideOf, type TabProps } from "./place.js";
import { Tokens } from "./tokens.js";
import { Transcript } from "./transcript.js";
import { Tree } from "./tree.js";

const TABS = new Map<string, [string, (props: TabProps) => VNode]>([
  ["transcript", ["Transcript", Transcript]],
  ["tree", ["Tree", Tree]],
  ["tokens", ["Tokens", Tokens]],
  ["diff", ["Diff", Diff]],
  ["logs", ["Logs", Logs]],
  ["details", ["Details", Details]],
]);

/** The episode of its group whose reward is furthest from its own. */
function contrastTo({ id, reward, siblings }: EpisodeDetail): string | undefined {
  const gap = (other: number | null): number => (other === null || reward === null ? -1 : Math.abs(other - reward));
  return siblings.filter((each) => each.id !== id).sort((a, b) => gap(b.reward) - gap(a.reward))[0]?.id;
}

function Heading({ episode, place, alone }: TabProps & { alone: string | undefined }): VNode {
  const { id, run, group, task, siblings } = episode;
  const other = contrastTo(episode);
  const { tab, colour } = place.params;
  return (
    <>
      <nav class="crumbs muted" aria-label="Where this episode belongs">
        <a href={href("run", { run })}>
          <Text>{episode.runName}</Text>
        </a>
        <a href={href("episodes", { run, group })}>{group === null ? "episodes" : "group"}</a>
        <span class="mono">
          <Text>{episode.name}</Text>
        </span>
      </nav>
      <header class="title">
        <h1>
          <Text>{task ?? "Session"}</Text>
        </h1>
        <Outcome outcome={episode.outcome} />
        <Purpose purpose={episode.purpose} />
        {episode.replaced && <Tag tone="warn">replaced by a later attempt</Tag>}
        <span class="bar last">
          <Rewards
            episodes={other ? siblings : []}
            current={id}
            hrefOf={(next) => place.with({ id: next, row: null, turn: null })}
          />
          {(alone ?? other) && (
            <a class="button" href={alone ?? href("compare", { a: id, b: other, tab, colour })}>
              {alone ? "Open alone" : "Compare"}
            </a>
          )}
        </span>
      </header>
    </>
  );
}

function Body({ episode, place }: TabProps): VNode {
  const { tab = "transcript" } = place.params;
  const [, Tab = Transcript] = TABS.get(tab) ?? [];
  const { rowLines, tree } = episode;
  return (
    <>
      <Figures
        figures={{
          Reward: score(episode.reward),
          Version: <Text>{episode.version ?? NONE}</Text>,
          Turns: whole(tree?.length),
          Rows: whole(episode.hasTokens ? rowLines.length : 0),
          "Prompt tokens": whole(episode.promptTokens),
          "Trained tokens": whole(episode.hasTokens ? rowLines.reduce((sum, { trained }) => sum + trained, 0) : 0),
          Time: duration(episode.ms),
        }}
      />
      <Links
        kind="tabs"
        label="Views of the episode"
        current={tab}
        choices={Object.fromEntries([...TABS].map(([name, [label]]) => [name, label]))}
        hrefOf={(name) => place.with({ tab: name, turn: null })}
      />
      <Tab episode={episode} place={place} />
    </>
  );
}

/** `alone` is the episode's own URL, when it stands beside another. */
function Pane({ place, alone }: { place: Place; alone?: string }): VNode {
  return (
    <Answered asked={useAnswer("episode", { id: place.params.id })}>
      {(episode) => (
        <>
          <div class="stack">
            <Heading episode={episode} place={place} alone={alone} />
            <Cause episode={episode} place={place} />
          </div>
          <div class="stack">
            <Body episode={episode} place={place} />
          </div>
        </>
      )}
    </Answered>
  );
}

export const EpisodePage = ({ route }: { route: Route }): VNode => <Pane key={route.params.id} place={route} />;

export function ComparePage({ route }: { route: Route }): VNode {
  const besides = useSides();
  return (
    <div class="sides">
      {(["a", "b"] as const).map((side) => {
        const place = sideOf(route, side);
        const { id, tab, row, colour } = place.params;
        return (
          <div key={`${side} ${id}`} class="side">
            <Beside.Provider value={besides[side]}>
              <Pane place={place} alone={href("episode", { id, tab, row, colour })} />
            </Beside.Provider>
          </div>
        );
      })}
    </div>
  );
}
