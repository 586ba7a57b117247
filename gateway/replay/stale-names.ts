// The model knows a replay's sandbox by the recorded results, in which some things had other names.
import type { Noise } from "../../common/noise.js";
import type { StaleName } from "../store/replays.js";
import type { AssistantMessage } from "../turn/types.js";

const NAMING = new Set(["handle", "temporary", "stamp", "commit", "process", "port"]);
/** Git's shortest hash. No name of this length turns up by chance. */
const DISTINCT_LENGTH = 7;

/** Where a number stands for a process or a port. */
const NUMBER_IN_USE =
  /(?:\b(?:kill|wait|ps|strace|gdb|renice|lsof|fuser|nc|pid|port|process|session)\b[^\n;|&]{0,80}|(?:id|pid|port)\W{1,5}|\/proc\/|[\w\]]:)$/i;

/** The names in two values that stand in the same place. Some can be unchanged. */
export function staleNamesOf({ kind, value: was }: Noise, { value: now }: Noise): StaleName[] {
  if (!NAMING.has(kind)) return [];
  if (kind === "commit")
    return [{ was: was.slice(0, DISTINCT_LENGTH), now: now.slice(0, DISTINCT_LENGTH), isHandle: false }];
  const parts = now.split("/");
  return was.split("/").map((part, at) => ({ was: part, now: parts[at] as string, isHandle: kind === "handle" }));
}

function uses(text: string, name: string): boolean {
  for (let at = text.indexOf(name); at >= 0; at = text.indexOf(name, at + 1)) {
    if (name.length >= DISTINCT_LENGTH) return true;
    const [before, next] = [text.slice(Math.max(at - 100, 0), at), text[at + name.length] ?? ""];
    if (/\w/.test(before.slice(-1) + next)) continue;
    if (!/^\d+$/.test(name) || NUMBER_IN_USE.test(before)) return true;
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

  /** One that would still reach the agent. Reasoning has no effect, nor has the text beside a call. */
  usedBy(reply: AssistantMessage): string | undefined {
    const calls = this.forAgent(reply).toolCalls.map((call) => call.arguments);
    const text = calls.length > 0 ? calls.join("\n").replace(/\\[nt]/g, "\n") : reply.content;
    return [...this.others, ...this.handles.keys()].find((name) => uses(text, name));
  }
}
