// Lays out what `show` prints. All that an agent, a model or a task wrote is indented, so none of it can pass for a heading.

import { printableLine, withoutColour } from "../../common/escape.js";
import type { Listed, Shown, ShownChain, ShownMessage } from "../commands/show.js";
import { table } from "../report/table.js";
import { tally } from "./summary.js";
import type { Row } from "./terminal.js";

/** Without --full, a text that is longer keeps so many lines of its start and of its end. */
type Room = readonly [first: number, last: number];
const ROOM = { cause: [0, 10], message: [20, 20], diff: [200, 0], log: [10, 50] } as const;
const LINE_CHARS = 1000;
const LISTED = 20;
const DETAIL_CHARS = 80;

const LOGS = [
  ["grading", "Grader's log"],
  ["agent", "Agent's log"],
  ["setup", "Setup's log"],
] as const;

function shortLine(line: string): string {
  if (line.length <= 2 * LINE_CHARS) return line;
  const gap = ` [${line.length - 2 * LINE_CHARS} characters left out; --full shows them] `;
  return (line.slice(0, LINE_CHARS) + gap + line.slice(-LINE_CHARS)).toWellFormed();
}

function excerpt(text: string, [first, last]: Room): string {
  const lines = text.split("\n");
  const cut = lines.length - first - last;
  if (cut > 1) lines.splice(first, cut, `[${cut} lines left out; --full shows them]`);
  return lines.map(shortLine).join("\n");
}

const indented = (text: string): string => `  ${text.replaceAll("\n", "\n  ")}`;
/** As a terminal would have shown it, but for colour. Messages and diffs keep every character. */
const plainLog = (log: string): string =>
  withoutColour(log)
    .replace(/\r+\n?/g, "\n")
    .trimEnd();
const rewardOf = (reward: number | null): string => (reward === null ? "no reward" : `reward ${reward}`);
const brief = (detail: string | null): string => printableLine((detail ?? "").split("\n", 1)[0] ?? "");

function causeOf({ hasEnded, outcome, reward, meaning }: Shown): string {
  if (!hasEnded) return "It has not ended yet.";
  if (outcome === null)
    return `${rewardOf(reward)}. No runner of these stores opened this session, so it has no outcome.`;
  return `${outcome}, ${rewardOf(reward)}. ${meaning ?? ""}`;
}

function usageOf({ session }: Shown): string {
  if (!session) return "";
  const { usage, limits } = session;
  const within = (used: number, limit: number | null): string => (limit === null ? `${used}` : `${used} of ${limit}`);
  return `turns ${within(usage.turns, limits.turns)}, sampled tokens ${within(usage.completion_tokens, limits.tokens)}`;
}

/** The cause comes first, and then what helps to judge it. */
export function episodeFacts(shown: Shown, isFull: boolean): Row[] {
  const { reward, reward_info: info, causeIn, attempts, forked_from: source } = shown;
  const whole = (text: string): string => (isFull ? text : excerpt(text, ROOM.message));
  const [detail, causeLog] = [plainLog(shown.detail ?? ""), plainLog((causeIn && shown.logs[causeIn]) ?? "")];
  const needsLog = !(shown.outcome === "completed" && Number(reward) >= 1) && !detail.includes(causeLog.trim());
  const causeTitle = LOGS.find(([stage]) => stage === causeIn)?.[1] ?? "";
  const { outcome: _outcome, reward: _reward, detail: _detail, no_diff: _noDiff, ...more } = info ?? {};
  const others = attempts.filter(({ attempt }) => attempt !== shown.attempt);
  const rows: Row[] = [
    ["Cause", causeOf(shown)],
    [reward === null ? "Detail" : "Verdict", whole(detail)],
    [causeTitle, needsLog ? excerpt(causeLog, ROOM.cause) : ""],
    ["Reward info", Object.keys(more).length > 0 ? whole(JSON.stringify(more)) : ""],
    [
      "Failed calls",
      whole(
        shown.faults.map((each) => `${each.code}${each.recovered ? " (recovered)" : ""}: ${each.message}`).join("\n"),
      ),
    ],
    ["Warnings", whole(shown.warnings.map((each) => `${each.code} (${each.count}): ${each.detail}`).join("\n"))],
    ["Episode", shown.episode_id ? `${shown.episode_id}, attempt ${shown.attempt} of ${attempts.at(-1)?.attempt}` : ""],
    [
      "Other attempts",
      others
        .map((each) => `${each.attempt}: ${each.outcome ?? "running"}, ${rewardOf(each.reward)}: ${brief(each.detail)}`)
        .join("\n"),
    ],
    ["Forked from", source ? `${source.episode_id}, after reply ${source.replies}` : ""],
    ["Task", shown.task_id ?? ""],
    ["Run", [shown.run_id, shown.runName, shown.purpose === "train" ? "" : shown.purpose].filter(Boolean).join(", ")],
    ["Agent", whole(shown.agent ?? "")],
    ["Model", shown.session?.model ?? ""],
    ["Session", shown.session_id ?? ""],
    [
      "Sampling",
      Object.entries(shown.session?.sampling ?? {})
        .map(([name, value]) => `${name} ${value ?? "unset"}`)
        .join(", "),
    ],
    ["Used", usageOf(shown)],
    ["Tokens left out", tally(shown.excluded.map(({ reason, tokens }) => [reason, tokens]))],
    [
      "Time",
      Object.entries(shown.stageMs)
        .map(([stage, ms]) => `${stage} ${(ms / 1000).toFixed(1)} s`)
        .join(", "),
    ],
  ];
  return rows.filter(([, text]) => text);
}

function speakerOf({ message, reply }: ShownMessage): string {
  if (!reply) return message.role === "assistant" ? "assistant (written by the agent)" : message.role;
  const facts = [
    reply.number === null ? "" : `reply ${reply.number}`,
    `${reply.tokens} tokens`,
    reply.isCut ? "cut off by a token limit" : "",
  ];
  return `assistant (${facts.filter(Boolean).join(", ")})`;
}

function partsOf({ message }: ShownMessage): string[] {
  if (message.role !== "assistant") return [message.content];
  const calls = message.toolCalls.map(({ name, arguments: text }) => `[call] ${name} ${text}`);
  return [message.reasoning && `[reasoning] ${message.reasoning}`, message.content, ...calls].filter(Boolean);
}

function titleOf({ kind, after, branch }: ShownChain): string {
  if (kind === "main") return "Transcript";
  const start = after === null ? "" : `, after reply ${after}`;
  return `Other conversation: ${kind}${start}${branch ? ` (${branch.reason}: ${brief(branch.detail)})` : ""}`;
}

function whyNoTranscript({ session, session_id, gateway }: Shown): string {
  if (session || session_id === null) return "The model gave no reply.";
  return gateway
    ? `It is in the store of the gateway at ${gateway}. Add a --store for that one.`
    : "Its session is in none of these stores.";
}

function whyNoDiff({ reward_info: info }: Shown): string {
  return `None was kept${typeof info?.no_diff === "string" ? `: ${brief(info.no_diff)}` : ""}.`;
}

/** The transcripts, the diff and the logs, a piece at a time, since together they can be very long. */
export function* episodeSections(shown: Shown, isFull: boolean): Generator<string> {
  const block = (text: string, room: Room): string => indented(isFull ? text : excerpt(text, room));
  const heading = (title: string): string => `\n== ${title}`;
  const { chains = [] } = shown.session ?? {};
  if (chains.length === 0) yield `${heading("Transcript")}\n${whyNoTranscript(shown)}`;
  for (const chain of chains) {
    yield heading(titleOf(chain));
    for (const each of chain.messages)
      yield [`${speakerOf(each)}:`, ...partsOf(each).map((part) => block(part, ROOM.message))].join("\n");
  }
  if (shown.outcome === null) return;

  const { diff, folders } = shown;
  yield heading("Diff");
  if (diff === null) yield whyNoDiff(shown);
  else if (diff) yield block(diff.replace(/\n$/, ""), ROOM.diff);
  else if (folders.length === 0) yield "The agent changed nothing in its work folders. Other places are not recorded.";
  const folderLines = folders.map(({ path, isNew }) => `${isNew ? "new" : "removed"} folder ${printableLine(path)}`);
  if (folders.length > 0) yield block(folderLines.join("\n"), ROOM.message);
  for (const [stage, title] of LOGS) {
    const log = shown.logs[stage];
    const text = plainLog(log ?? "");
    if (text) yield `${heading(title)}\n${block(text, ROOM.log)}`;
    else if (stage === "grading") yield `${heading(title)}\n${log == null ? "There is none." : "It printed nothing."}`;
  }
}

/** A line for each, with the latest last. */
export function episodeList(episodes: readonly Listed[], isFull: boolean): string[] {
  if (episodes.length === 0) return ["No episode matches."];
  const cells = (isFull ? episodes : episodes.slice(-LISTED)).map((each) => [
    printableLine(each.episodeId ?? each.sessionId ?? ""),
    printableLine(each.taskId ?? "-"),
    each.outcome ?? "running",
    `${each.reward ?? "-"}`,
    brief(each.detail).slice(0, DETAIL_CHARS).toWellFormed(),
  ]);
  const headings = ["Episode", "Task", "Outcome", "Reward", "Detail"];
  const lines = table([headings, ...cells], headings.length);
  const more = `These are the latest ${cells.length} of ${episodes.length}; --full lists all.`;
  return cells.length < episodes.length ? [...lines, more] : lines;
}
