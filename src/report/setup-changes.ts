// Changes that need no statistics: a hash or a setting is another.
import type { Setup } from "../records/setup.js";
import type { EpisodeSummary } from "../records/summary.js";
import type { Change } from "./change.js";

type Sets = readonly (readonly EpisodeSummary[])[];

export interface SetupChange {
  /** The place of the first set that has it. */
  readonly at: number;
  readonly change: Change;
}

/** A value that was in use within this many steps is not new. */
const MEMORY = 8;
/** A setting with more values than this in those steps is chosen for each episode, and says nothing. */
const MOST_VALUES = 3;

const short = (hash: string | null): string | null => hash?.slice(0, 8) ?? null;
const limit = (value: number | null | undefined): string | null =>
  value === null ? "unset" : (value?.toString() ?? null);

/** Null means unknown, which differs from nothing. */
const SETTINGS: readonly (readonly [what: string, name: string, read: (setup: Setup) => string | null])[] = [
  ["template", "The chat template", ({ template }) => short(template)],
  ["model", "The model", ({ model }) => model],
  ["fingerprint", "The hash of model, tokenizer and template", ({ fingerprint }) => short(fingerprint)],
  ["agent", "The agent", ({ agent }) => short(agent)],
  ["grader", "The hash of the run's grader modules and verifiers", ({ verifiers }) => short(verifiers)],
  ...(["temperature", "top_p", "top_k", "max_tokens"] as const).map(
    (key) =>
      [`sampling:${key}`, `The sampling setting ${key}`, ({ sampling }: Setup) => limit(sampling?.[key])] as const,
  ),
  ["limit:turns", "The limit on turns", ({ limits }) => limit(limits?.turns)],
  ["limit:tokens", "The token budget", ({ limits }) => limit(limits?.tokens)],
  ["logprobs_mode", "The logprobs mode", ({ logprobsMode }) => logprobsMode],
];

function changed(what: string, name: string, before: string, after: string): Change {
  return { what, tier: "setup", before, after, harm: null, text: `${name} changed from ${before} to ${after}` };
}

function settingChanges(sets: Sets): SetupChange[] {
  const setups = sets.map((summaries) => [...new Set(summaries.map(({ setup }) => setup))]);
  return SETTINGS.flatMap(([what, name, read]) => {
    const known = setups
      .map((each, at) => ({ at, values: [...new Set(each.flatMap((setup) => read(setup) ?? []))] }))
      .filter(({ values }) => values.length > 0);
    return known.flatMap(({ at, values }, place) => {
      const previous = known[place - 1]?.values ?? [];
      const recent = new Set(known.slice(Math.max(place - MEMORY, 0), place).flatMap((each) => each.values));
      const isSwap = previous.length === 1 && values.length === 1;
      const isSettled = recent.size <= MOST_VALUES && values.length <= MOST_VALUES;
      const added = values.filter((value) => (isSwap ? value !== previous[0] : isSettled && !recent.has(value)));
      if (previous.length === 0 || added.length === 0) return [];
      return { at, change: changed(what, name, previous.join(" or "), added.join(" or ")) };
    });
  });
}

/** Each task has a grader of its own, so a grader is compared only with what the same task had before. */
function graderChanges(sets: Sets): SetupChange[] {
  const past = new Map<string, { at: number; last: string; all: Set<string> }>();
  const found: SetupChange[] = [];
  for (const [at, summaries] of sets.entries()) {
    const edited: { taskId: string | null; before: string; after: string }[] = [];
    for (const { taskId, task, grader } of summaries) {
      if (grader === null) continue;
      const key = `${task} ${taskId}`;
      const was = past.get(key);
      // One edit shows over a whole epoch, as each task comes round. Only its first sight counts.
      if (was && was.at < at && was.at >= (found.at(-1)?.at ?? 0) && !was.all.has(grader))
        edited.push({ taskId, before: was.last.slice(0, 8), after: grader.slice(0, 8) });
      past.set(key, { at, last: grader, all: (was?.all ?? new Set<string>()).add(grader) });
    }
    const [first] = edited;
    const more = edited.length > 1 ? ` and ${edited.length - 1} more` : "";
    if (first)
      found.push({
        at,
        change: changed("grader", `The grader of task ${first.taskId}${more}`, first.before, first.after),
      });
  }
  return found;
}

/** Where each of a sequence of sets differs from those before it. */
export function setupChanges(sets: Sets): SetupChange[] {
  const all = [...settingChanges(sets), ...graderChanges(sets)];
  const explainsFingerprint = new Set(
    all.filter(({ change }) => change.what === "template" || change.what === "model").map(({ at }) => at),
  );
  return all.filter(({ at, change }) => change.what !== "fingerprint" || !explainsFingerprint.has(at));
}
