import type { EpisodeDetail } from "../../api.js";
import type { Params, Route } from "../route.js";

/** An episode's part of the URL. Side by side, each has its own id, row and turn, and they share the rest. */
export interface Place {
  readonly params: Route["params"];
  with(changes: Params): string;
}

export interface TabProps {
  readonly episode: EpisodeDetail;
  readonly place: Place;
}

export function sideOf(route: Route, side: "a" | "b"): Place {
  const names: Readonly<Record<string, string>> = { id: side, row: `${side}.row`, turn: `${side}.turn` };
  const own = Object.entries(names).map(([name, stored]) => [name, route.params[stored]]);
  return {
    params: { ...route.params, ...Object.fromEntries(own) },
    with: (changes) =>
      route.with(Object.fromEntries(Object.entries(changes).map(([name, value]) => [names[name] ?? name, value]))),
  };
}

/** The main row, unless the URL names another. */
export const rowOf = ({ episode, place }: TabProps): number => Number(place.params.row ?? episode.rowLines.length - 1);

/** Changes whenever a running episode has more to show. */
export const stampOf = ({ outcome, tree }: EpisodeDetail): string =>
  `${outcome} ${tree?.length} ${tree?.filter(({ delivered }) => delivered).length}`;

/** Changes when it ends, and at each new grade. */
export const gradeStampOf = ({ outcome, changedAt }: EpisodeDetail): string => `${outcome} ${changedAt}`;
