// The model knows a replay's sandbox by the recorded results, in which some things had other names.
import type { Noise } from "../../common/noise.js";
import type { StaleName } from "../store/replays.js";
import type { AssistantMessage, Turn } from "../turn/types.js";

const NAMING = new Set(["handle", "temporary", "stamp", "commit", "process", "port"]);
/** A time can be part of a name too, or be searched for. Two that were equal need not be so again. */
export const isTime = ({ kind }: Noise): boolean => kind === "time" || kind === "epoch";
/** Git's shortest hash. No name of this length turns up by chance. */
const DISTINCT_LENGTH = 7;

/** Where a number stands for a process or a port. */
const NUMBER_IN_USE =
  /(?:\b(?:kill|wait|ps|strace|gdb|renice|lsof|fuser|nc|pid|port|process|session)\b[^\n;|&]{0,80}|(?:id|pid|port)\W{1,5}|\/proc\/|[\w\]]:)$/i;

/** A day, as the system prompt gives it, can be written into any file. It is a name only in a path. */
const DAY = /^(?:\d{4}[-/]\d\d[-/]\d\d|[^:]* [^:]*|\d\d?\/\d\d?\/\d{4})$/;
const PATH_BEFORE = /(?:\w[/_-]|\b(?:cd|ls|cat|rm|cp|mv) (?:-\w+ )*)$/;
const PATH_AFTER = /^(?:\/|[_.-]\w)/;

/** The names in two values that stand in the same place. Some can be unchanged. */
export function staleNamesOf(old: Noise, { value: now }: Noise): StaleName[] {
  const { kind, value: was } = old;
  if (isTime(old)) return [{ was, now, isHandle: false }];
  if (!NAMING.has(kind)) return [];
  if (kind === "commit")
    return [{ was: was.slice(0, DISTINCT_LENGTH), now: now.slice(0, DISTINCT_LENGTH), isHandle: false }];
  const parts = now.split("/");
  return was.split("/").map((part, at) => ({ was: part, now: parts[at] as string, isHandle: kind === "handle" }));
}

function uses(text: string, name: string): boolean {
  for (let at = text.indexOf(name); at >= 0; at = text.indexOf(name, at + 1)) {
    const [before, next] = [text.slice(Math.max(at - 100, 0), at), text.slice(at + name.length, at + name.length + 2)];
    if (DAY.test(name)) {
      if (PATH_BEFORE.test(before) || PATH_AFTER.test(next)) return true;
    } else if (name.length >= DISTINCT_LENGTH) return true;
    else if (!/\w/.test(before.slice(-1) + next.slice(0, 1)) && (!/^\d+$/.test(name) || NUMBER_IN_USE.test(before)))
      return true;
  }
  return false;
}

export class StaleNames {
  private readonly handles = new Map<string, string>();
  private readonly others = new Set<string>();

  constructor(names: readonly StaleName[]) {
    this.add(names);
  }

  add(names: readonly StaleName[]): void {
    for (const { was, now, isHandle } of names) {
      if (isHandle) this.handles.set(was, now);
      else this.others.add(was);
    }
  }

  /** A handle means something only to the agent, so the calls that it gets can name the same thing by its new one. */
  forAgent<Reply extends AssistantMessage>(reply: Reply): Reply {
    if (this.handles.size === 0) return reply;
    const renamed = (text: string): string =>
      text.replace(/\\.|[\w-]+(?:\.\w+)?/g, (word, at: number) => {
        const isName = word.length >= DISTINCT_LENGTH || /id"\s*:\s*"?$/i.test(text.slice(Math.max(at - 20, 0), at));
        return (isName && this.handles.get(word)) || word;
      });
    return { ...reply, toolCalls: reply.toolCalls.map((call) => ({ ...call, arguments: renamed(call.arguments) })) };
  }

  /** One that would still reach the agent. Only an agent with no tools reads commands out of text. */
  usedBy({ reply, offeredTools }: Pick<Turn, "reply" | "offeredTools">): string | undefined {
    const calls = this.forAgent(reply).toolCalls.map((call) => call.arguments);
    const text = offeredTools || calls.length > 0 ? calls.join("\n").replace(/\\[nt]/g, "\n") : reply.content;
    return [...this.others, ...this.handles.keys()].find((name) => uses(text, name));
  }
}
