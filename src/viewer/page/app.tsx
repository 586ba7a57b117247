import type { VNode } from "preact";
import { useEffect } from "preact/hooks";
import type { Answers } from "../api.js";
import { ComparePage, EpisodePage } from "./episode/pane.js";
import { counted } from "./format.js";
import { EpisodeList } from "./lists/episodes.js";
import { GroupList } from "./lists/groups.js";
import { TaskList } from "./lists/tasks.js";
import { Answered, Empty, Notice } from "./parts/layout.js";
import type { ViewProps } from "./parts/runs.js";
import { Text } from "./parts/text.js";
import { href, type Route, useRoute } from "./route.js";
import { DifferencePage } from "./runs/difference.js";
import { RunFrame } from "./runs/frame.js";
import { RunList } from "./runs/list.js";
import { Overview } from "./runs/overview.js";
import { useScrollMemory } from "./scroll.js";
import { SignIn } from "./sign-in.js";
import { type Asked, useAnswer } from "./use-answer.js";

const IN_A_RUN = new Map<string, (props: ViewProps) => VNode>([
  ["run", Overview],
  ["tasks", TaskList],
  ["episodes", EpisodeList],
  ["groups", GroupList],
]);

function View({ route, asked }: { route: Route; asked: Asked<Answers["runs"]> }): VNode {
  const { view, params } = route;
  const runs = asked.answer?.runs ?? [];
  const Inner = IN_A_RUN.get(view);
  if (Inner)
    return (
      <RunFrame route={route} run={runs.find(({ id }) => id === params.run)}>
        <Inner key={params.run} route={route} runs={runs} />
      </RunFrame>
    );
  if (view === "difference") return <DifferencePage route={route} runs={runs} />;
  if (view === "episode") return <EpisodePage route={route} />;
  if (view === "compare") return <ComparePage route={route} />;
  if (view !== "") return <Empty>There is no such page.</Empty>;
  return <Answered asked={asked}>{() => <RunList runs={runs} />}</Answered>;
}

function Status({ answer, problem }: Asked<Answers["runs"]>): VNode | null {
  if (!answer) return null;
  const running = answer.runs.reduce((sum, { health }) => sum + health.running, 0);
  return (
    <>
      <span class="stores muted">
        <Text>{answer.stores.join(", ")}</Text>
      </span>
      <span class={problem ? "status lost" : "status"}>
        <span class="dot" />
        {problem ? "Not updating" : running > 0 ? `${counted(running, "episode")} running` : "Live"}
      </span>
    </>
  );
}

export function App(): VNode {
  const route = useRoute();
  const asked = useAnswer("runs", {});
  const { answer, problem } = asked;
  useEffect(() => {
    document.title = `Rollcage · ${route.view || "runs"}`;
  }, [route.view]);
  useScrollMemory(route);
  return (
    <>
      <header class="top">
        <a class="brand" href={href("")}>
          <img src="icon.svg" alt="" width="22" height="22" />
          Rollcage
        </a>
        <a href={href("")}>Runs</a>
        <a href={href("episodes")}>All episodes</a>
        <Status {...asked} />
      </header>
      <main class="stack">
        {answer && problem && <Notice>{problem.message}</Notice>}
        {problem?.status === 401 ? <SignIn /> : <View route={route} asked={asked} />}
      </main>
    </>
  );
}
