// Gathers what changed together, and puts the causes of the greatest harm first.
import type { EpisodeSummary } from "../records/summary.js";
import { byCause, type Change } from "./change.js";
import { evidenceNeeded } from "./evidence.js";
import { LOOK_BACK, type Shift, shiftsOf, splitsOf } from "./search.js";
import { Series, type Split } from "./series.js";
import { setupChanges } from "./setup-changes.js";
import { REWARD, signalsOf } from "./signals.js";

type Sets = readonly (readonly EpisodeSummary[])[];

export interface Incident {
  readonly split: Split;
  /** Causes first. */
  readonly changes: readonly Change[];
}

/** Noise can misplace a change by this many steps. */
const NEAR = 2;
/** An effect with no cause of its own can be that of a cause this many steps earlier. */
const LONGEST_DELAY = 10;
/** So that a new setting ranks above a change for the better. */
const HARM_OF_A_SETTING = 0.1;

const seriesOf = (sets: Sets): Series[] =>
  signalsOf(sets)
    .map((signal) => new Series(signal, sets))
    .filter(({ varies }) => varies);

const figuresAt = (split: Split, all: readonly Series[]): Change[] =>
  all.flatMap((series) => series.change(split, evidenceNeeded(all.length)) ?? []);

/** What differs between two sets that the user chose. */
export function changesBetween(before: readonly EpisodeSummary[], after: readonly EpisodeSummary[]): Change[] {
  const sets = [before, after];
  const figures = figuresAt({ start: 0, at: 1, end: 2 }, seriesOf(sets));
  return [...setupChanges(sets).map(({ change }) => change), ...figures].sort(byCause);
}

function allShifts(sets: Sets, all: readonly Series[]): Shift[] {
  const splits = splitsOf(sets.length);
  const searches = all.flatMap((series) => {
    // A sudden rise in reward can be a hack.
    const directions = series.signal === REWARD ? [-1, 1] : series.signal.worse === 0 ? [] : [series.signal.worse];
    return directions.map((direction) => ({ series, direction }));
  });
  const needed = evidenceNeeded(searches.length * splits.length);
  const figures = searches.flatMap(({ series, direction }) => shiftsOf(series, direction, splits, needed));
  const settings = setupChanges(sets).map(({ at, change }) => {
    // As far as the figures that moved with it stay moved.
    const ends = figures.filter(({ split }) => Math.abs(split.at - at) <= NEAR).map(({ split }) => split.end);
    const end = ends.length > 0 ? Math.max(...ends, at + 1) : Math.min(at + NEAR + 1, sets.length);
    return { change, split: { start: Math.max(at - LOOK_BACK, 0), at, end } };
  });
  return [...settings, ...figures];
}

const isSame = (a: Change, b: Change): boolean => a.what === b.what && (a.harm ?? 0) * (b.harm ?? 0) > 0;
const hasCause = ({ changes }: Incident): boolean =>
  changes.some(({ tier, harm }) => tier !== "effect" && (harm ?? 0) >= 0);
const harmOf = ({ changes }: Incident): number => Math.max(...changes.map(({ harm }) => harm ?? HARM_OF_A_SETTING), 0);

function worstFirst(incidents: readonly Incident[]): Incident[] {
  const inOrder = incidents.toSorted((a, b) => a.split.at - b.split.at);
  const ranks = new Map(inOrder.map((incident) => [incident, harmOf(incident)]));
  for (const effect of inOrder.filter((incident) => !hasCause(incident))) {
    const cause = inOrder.findLast((each) => hasCause(each) && each.split.at <= effect.split.at + NEAR);
    if (cause && effect.split.at - cause.split.at <= LONGEST_DELAY)
      ranks.set(cause, Math.max(ranks.get(cause) ?? 0, harmOf(effect)));
  }
  return inOrder.sort((a, b) => (ranks.get(b) ?? 0) - (ranks.get(a) ?? 0) || Number(hasCause(b)) - Number(hasCause(a)));
}

/** Searches a sequence of steps. */
export function findIncidents(sets: Sets): Incident[] {
  const all = seriesOf(sets);
  const found: { split: Split; changes: Change[] }[] = [];
  const shifts = allShifts(sets, all).sort((a, b) => byCause(a.change, b.change));
  const isTold = (change: Change, first: number, last: number): boolean =>
    found.some(
      ({ split: { at }, changes }) => at >= first && at <= last && changes.some((each) => isSame(each, change)),
    );

  for (const whole of shifts) {
    // A later incident must not lend its weight to this one.
    const later = found.map(({ split }) => split.at).filter((at) => at > whole.split.at + NEAR && at < whole.split.end);
    const shift = whole.until && later.length > 0 ? whole.until(Math.min(...later)) : whole;
    if (!shift) continue;
    const { split, change } = shift;
    if (isTold(change, split.at - NEAR, split.at + NEAR)) continue;
    const twin = found.find((incident) => incident.split.at === split.at);
    const others =
      twin?.changes ?? figuresAt(split, all).filter((each) => !isTold(each, split.start + 1, split.end - 1));
    const changes = [...others.filter(({ what, harm }) => harm === null || what !== change.what), change];
    if (twin) twin.changes = changes;
    else found.push({ split, changes });
  }
  return worstFirst(found.map(({ split, changes }) => ({ split, changes: changes.sort(byCause) })));
}
