import type { ComponentChildren, VNode } from "preact";
import type { RunLine } from "../../api.js";
import { Links } from "../parts/layout.js";
import { Purpose } from "../parts/marks.js";
import { Text } from "../parts/text.js";
import { href, type Route } from "../route.js";

interface FrameProps {
  readonly route: Route;
  readonly run: RunLine | undefined;
  readonly children: ComponentChildren;
}

const LISTS = { tasks: "Tasks", episodes: "Episodes", groups: "Groups" };

/** The title and the tabs above a run's views, or above the lists of all runs. */
export function RunFrame({ route: { view, params }, run, children }: FrameProps): VNode {
  const { run: id, by, from, to } = params;
  return (
    <>
      <header class="title">
        <h1>
          <Text>{run?.name ?? id ?? "All runs"}</Text>
        </h1>
        <Purpose purpose={run?.purpose} />
        <span class="muted">
          <Text>{run?.model ?? ""}</Text>
        </span>
      </header>
      <Links
        kind="tabs"
        label="Views of the run"
        current={view}
        choices={id ? { run: "Overview", ...LISTS } : LISTS}
        hrefOf={(name) => href(name, name === "run" || !from ? { run: id } : { run: id, by, from, to })}
      />
      {children}
    </>
  );
}
