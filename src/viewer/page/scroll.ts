// Going back finds a view as it was left. The browser's own attempt comes before the view's answers, when the page is short.
import { useEffect, useLayoutEffect, useRef } from "preact/hooks";
import type { Route } from "./route.js";

/** Of the window, and then of each table. */
type Offsets = [left: number, top: number][];

const scrollers = (): Element[] => [document.documentElement, ...document.querySelectorAll(".table")];

/** A name for the present entry of the tab's history. */
function entryName(): string {
  if (typeof history.state !== "string") history.replaceState(`scroll ${Math.random()}`, "");
  return history.state;
}

function save(entry: string): void {
  const offsets: Offsets = scrollers().map(({ scrollLeft, scrollTop }) => [scrollLeft, scrollTop]);
  sessionStorage.setItem(entry, JSON.stringify(offsets));
}

/** Waits until no answer is awaited. The result calls that off. */
function restore(offsets: Offsets): () => void {
  const watcher = new MutationObserver(apply);
  function apply(): void {
    if (document.querySelector("[aria-busy=true]")) return;
    watcher.disconnect();
    for (const [at, element] of scrollers().entries()) element.scrollTo(...(offsets[at] ?? [0, 0]));
  }
  watcher.observe(document.body, { subtree: true, childList: true, attributeFilter: ["aria-busy"] });
  apply();
  return () => watcher.disconnect();
}

export function useScrollMemory(route: Route): void {
  const entry = useRef("");
  const shown = useRef("");
  useEffect(() => {
    history.scrollRestoration = "manual";
    // `popstate` comes before `hashchange`, while the view that is being left still stands.
    for (const event of ["popstate", "pagehide"]) addEventListener(event, () => save(entry.current));
  }, []);
  useLayoutEffect(() => {
    entry.current = entryName();
    const [saved, last] = [sessionStorage.getItem(entry.current), shown.current];
    shown.current = `${route.view} ${route.params.page ?? 1}`;
    if (saved !== null) return restore(JSON.parse(saved));
    if (shown.current !== last) scrollTo(0, 0);
  }, [route.with({})]);
}
