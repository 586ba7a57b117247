// The state of an agent's work folders at a model call, as the tunnel sends it and the gateway keeps it:
//
//   DIGEST;STEP;COUNT;PATH=DIGEST,PATH=DIGEST
//
// Only the first digest decides whether two states are the same. The rest tells of the latest change, to name files by.
import type { WorkState } from "../sidecar/link/protocol.js";
import { printableLine } from "./escape.js";

export const STATE_HEADER = "x-rollcage-state";

const MAX_BYTES = 4000;
const FORM = /^([0-9a-f]{32});(\d{1,9});(\d{1,9});((?:[\w./%+@~-]+=[0-9a-f]{6}(?:,|$))*)$/;
const NAMES_SHOWN = 3;

const encoded = (path: string): string =>
  path.replace(/[^\w./+@~-]+/g, (text) => Buffer.from(text).toString("hex").replace(/../g, "%$&"));

const decoded = (path: string): string =>
  Buffer.from(
    path.replace(/%([0-9a-f]{2})/g, (_, hex: string) => String.fromCharCode(Number.parseInt(hex, 16))),
    "latin1",
  ).toString();

export const isStateHeader = (text: string): boolean => text.length <= MAX_BYTES && FORM.test(text);

export function stateHeader({ digest, step, count, latest }: WorkState): string {
  const listed = latest.map(([path, short]) => `${encoded(path)}=${short}`);
  const header = (): string => `${digest};${step};${count};${listed.join()}`;
  while (header().length > MAX_BYTES) listed.pop();
  return header();
}

function parse(header: string): WorkState {
  const [, digest = header, step = 0, count = 0, list = ""] = (isStateHeader(header) && FORM.exec(header)) || [];
  const latest = [...list.matchAll(/([^,=]+)=(\w+)/g)].map(([, path = "", short = ""]): [string, string] => [
    decoded(path),
    short,
  ]);
  return { digest, step: Number(step), count: Number(count), latest };
}

/** The two were the same until their latest changes. A run that has made fewer changes has made none since. */
function differingPaths(a: WorkState, b: WorkState): string[] {
  if (a.step !== b.step) return (a.step > b.step ? a : b).latest.map(([path]) => path);
  const unlike = (one: WorkState, other: WorkState): string[] => {
    const others = new Map(other.latest);
    // What a list lacks can lie in the part that was cut.
    const isKnown = (path: string): boolean => others.has(path) || other.count === others.size;
    return one.latest.flatMap(([path, short]) => (isKnown(path) && others.get(path) !== short ? [path] : []));
  };
  return [...new Set([...unlike(a, b), ...unlike(b, a)])];
}

/** Says how the files differ from the recorded ones, or gives null if they are the same. */
export function stateDifference(recorded: string, now: string): string | null {
  const [was, is] = [parse(recorded), parse(now)];
  if (was.digest === is.digest) return null;
  const paths = differingPaths(was, is);
  const more = paths.length > NAMES_SHOWN ? " and more" : "";
  const names = paths.length > 0 ? `: ${paths.slice(0, NAMES_SHOWN).map(printableLine).join(", ")}${more}` : "";
  return `the work folder's files differ from the recorded ones${names}`;
}
