// The controls above and below a list. Each reads and writes a parameter of the URL.
import type { VNode } from "preact";
import { useEffect, useState } from "preact/hooks";
import type { Listing } from "../../api.js";
import { counted, whole } from "../format.js";
import { go, type Route } from "../route.js";
import { visible } from "./text.js";

const TYPING_MS = 250;

interface ControlProps {
  readonly route: Route;
  readonly name: string;
  readonly label: string;
}

interface FieldProps extends ControlProps {
  readonly hint?: string;
  readonly kind?: "search" | "short" | "number";
}

export function Field({ route, name, label, hint, kind = "search" }: FieldProps): VNode {
  const value = route.params[name] ?? "";
  const [typed, setTyped] = useState<string | null>(null);
  useEffect(() => {
    if (typed === null) return;
    if (typed === value) return setTyped(null);
    const timer = setTimeout(() => location.replace(route.with({ [name]: typed, page: null })), TYPING_MS);
    return () => clearTimeout(timer);
  }, [typed, value, route.with({})]);
  return (
    <label class={kind}>
      {label}
      <input
        type="search"
        inputMode={kind === "number" ? "decimal" : undefined}
        placeholder={hint}
        value={typed ?? value}
        onInput={(event) => setTyped(event.currentTarget.value)}
      />
    </label>
  );
}

interface ChoiceProps extends ControlProps {
  /** Each one's label, by its value. */
  readonly choices: Iterable<readonly [string, string]>;
  /** The label of no choice. With null, one must be made. */
  readonly none?: string | null;
  /** A parameter that makes no sense after another choice. */
  readonly resets?: string;
}

export function Choice({ route, name, label, choices, none = "Any", resets = "page" }: ChoiceProps): VNode {
  const value = route.params[name] ?? "";
  const options = new Map([...(none === null ? [] : [["", none] as const]), ...choices]);
  if (!options.has(value)) options.set(value, value);
  return (
    <label>
      {label}
      <select
        value={value}
        onChange={(event) => go(route.with({ [name]: event.currentTarget.value, page: null, [resets]: null }))}
      >
        {[...options].map(([choice, text]) => (
          <option key={choice} value={choice}>
            {visible(text)}
          </option>
        ))}
      </select>
    </label>
  );
}

export const RewardFields = ({ route }: { route: Route }): VNode => (
  <>
    <Field route={route} name="min" label="Reward from" kind="number" />
    <Field route={route} name="max" label="Reward to" kind="number" />
  </>
);

/** A list that a chart's point has opened has that in their place. */
export const VersionFields = ({ route }: { route: Route }): VNode | null =>
  (route.params.by ?? "version") === "version" ? (
    <>
      <Field route={route} name="from" label="Version" kind="short" />
      <Field route={route} name="to" label="Up to version" kind="short" />
    </>
  ) : null;

export function Pager({ route, listing }: { route: Route; listing: Listing<unknown> }): VNode | null {
  const { page, pages } = listing;
  const link = (text: string, to: number): VNode => (
    <a class="button" href={to < 1 || to > pages ? undefined : route.with({ page: to })}>
      {text}
    </a>
  );
  return pages < 2 ? null : (
    <nav class="pager" aria-label="Pages">
      {link("Previous", page - 1)}
      <span class="muted">
        {whole(page)} of {counted(pages, "page")}
      </span>
      {link("Next", page + 1)}
    </nav>
  );
}
