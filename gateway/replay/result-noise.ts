// What is noise in a call besides the usual: what agents put around a result, and what a command asks for.
import { after, labelled, NOISE_RULES, type Noise, type NoiseRule, START } from "../../common/noise.js";

/** What a text answers. Both are empty for one that answers no reply. */
export interface Cause {
  readonly tool: string;
  readonly command: string;
}

const raw = String.raw;
/** Agents give a result as plain text, in JSON or between tags. */
const OUTPUT_START = raw`[Oo]utput(?:: |>|": ?")`;
const LINE_START = raw`(?:^|\n|\\n|${OUTPUT_START})`;
const LINE_END = raw`(?=$|\r?\n|\\[rn]|"|</)`;
export const LINE_BREAK = new RegExp(raw`\r?\n|\\n|${OUTPUT_START}|(?=</)`);

const UUID = "[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}";
const AGENT_FOLDER = raw`(?:\.claude/projects|tmp/claude-\d{1,10}|\.(?:gemini|qwen)/tmp|opencode/tool-output|\.openhands/conversations)`;

/** As the presets' agents were seen to write them. A handle is a name that the model can give back to its agent. */
const AGENT_RULES: readonly NoiseRule[] = [
  ["handle", raw`(?<=/)${AGENT_FOLDER}/[\w./-]{0,300}\w`],
  // Claude Code
  ["handle", after("agentId: |background with ID: |<task-id>", raw`[ab][0-9a-z]{8,16}(?!\w)`)],
  ["duration", labelled("duration_ms", raw`\d{1,12}(?=</usage>)`)],
  // Codex
  ["handle", after(raw`running with session ID |<command_sessions>running (?:\d{1,6},? ){0,20}`, raw`\d{1,6}(?!\w)`)],
  ["handle", after('"agent_(?:id|path)":"', UUID)],
  ["handle", after('[{,]"', raw`${UUID}(?=":\{?"(?:completed|errored|running|shutdown))`)],
  ["label", after('"nickname":"', raw`[\w ]{1,40}(?=")`)],
  ["label", after("^Chunk ID: ", "[0-9a-f]{6}")],
  ["duration", after("\nWall time: ", raw`\d{1,6}\.\d{1,6} seconds`)],
  ["size", after("\nOriginal token count: ", raw`\d{1,9}`)],
  // OpenCode
  ["handle", raw`${START}ses_[0-9a-f]{12}[0-9A-Za-z]{14}(?!\w)`],
  // Gemini CLI and Qwen Code
  ["handle", after("\nid: ", raw`bg_[0-9a-f]{8}(?!\w)`)],
  ["process", after(raw`Process Group PGID: |background \(PID: `, raw`\d{1,7}(?!\w)`)],
];

const PID = raw`\d{1,7}`;
const PS_TIME = raw`(?:\d\d:)?\d{1,4}:\d\d`;
const PS_START = raw`(?:\d\d:\d\d|[A-Z][a-z]{2}\d\d)`;
const PS_USER = raw`${LINE_START}[\w+-]{1,32} {1,12}`;
const PS_TTY = raw`[\w?/]{1,8} {1,12}`;

/** The columns of `ps aux`, `ps -ef` and `ps`. A process that runs can as well sleep, but one that has ended is no noise. */
const PS_RULES: readonly NoiseRule[] = [
  ["process", raw`(?=\d)${after(`${PS_USER}(?:${PID} {1,12})?|${LINE_START} {0,12}`, `${PID}(?= {1,12}[\\d?p])`)}`],
  [
    "usage",
    raw`${START}(?:\d{1,3}\.?\d {1,12}){2}(?:\d{1,12} {1,12}){2}${PS_TTY}[RSD][\w<+]{0,4} {1,12}${PS_START} {1,12}${PS_TIME}`,
  ],
  ["usage", raw`${START}\d{1,3} ${PS_START} ${PS_TTY}${PS_TIME}`],
];

/** Git's names for commits hold the time. Those for a file's content, as in a diff's `index` line, do not. */
const COMMIT_RULES: readonly NoiseRule[] = [
  ["commit", raw`(?:${START}|(?<=\.\.))(?<!index (?:\w{7,40}\.\.)?)(?:[0-9a-f]{40}|[0-9a-f]{7,12})(?![\w-]|\.\w)`],
];

const DRAWS = /RANDOM|\bu?random\b|\brand(?:int|range|n)?\b|uuid|\bshuf\b|secrets\.|[Ff]aker/;
const SHOWS_COMMITS =
  /\bgit\b[^\n;|&]{0,200}\b(?:log|show|blame|branch|reflog|rev-parse|rev-list|stash|merge|rebase|describe)\b/;
const SHOWS_DIGESTS = /sum\b|hash|digest|\bls-(?:tree|files)|tree\}|%[tT]\b|rev-parse \S{0,80}:/;
const ASKS_FOR_PID = /\becho "?\$(?:[$!]|PPID|BASHPID)(?!"? ?>)|getpid\(\)|process\.pid/g;

function pidRules(command: string, text: string): NoiseRule[] {
  const rules: NoiseRule[] = [];
  if (/\bps\b/.test(command)) rules.push(...PS_RULES);
  if (/\bpgrep -\w{0,2}[al]/.test(command)) rules.push(["process", after(LINE_START, `${PID}(?= [a-z/])`)]);
  // A shell that reports a job, or a crash.
  rules.push(["process", after(raw`${LINE_START}\[\d{1,2}\] `, `${PID}${LINE_END}`)]);
  rules.push(["process", raw`(?=\d)${after(raw`: line \d{1,5}: {1,7}`, `${PID}(?= (?:Segmentation|Abort|Killed))`)}`]);
  const asks = command.match(ASKS_FOR_PID)?.length ?? 0;
  const alone = after(LINE_START, `${PID}${LINE_END}`);
  // With more such lines than that, one of them is something else, such as a count.
  if (asks > 0 && (text.match(new RegExp(alone, "g")) ?? []).length <= asks) rules.push(["process", alone]);
  return rules;
}

/** A command that draws at random can print what looks like a time or a name, so none of its output is noise. */
export function rulesFor({ command }: Cause, recorded: string): readonly NoiseRule[] {
  if (DRAWS.test(command)) return AGENT_RULES;
  const rules = [...AGENT_RULES, ...pidRules(command, recorded), ...NOISE_RULES];
  rules.push(["object", after(raw`\.git/objects/`, raw`[0-9a-f]{2}(?:/[0-9a-f]{38})?(?!\w)`)]);
  if (/%s\b|EPOCH|\btime\(\)|Date\.now/.test(command)) rules.push(["epoch", raw`${START}(?:1[7-9]|20)\d{8}(?![\w.])`]);
  // Some agents show the latest commits before the task.
  const showsCommits = command ? SHOWS_COMMITS.test(command) : recorded.includes("Recent commits:");
  return showsCommits && !SHOWS_DIGESTS.test(command) ? [...rules, ...COMMIT_RULES] : rules;
}

const WORKS_IN_ANY_ORDER =
  /\b(?:rg|find|fd|grep -\w{0,8}[rR]\w{0,8}|(?:cargo|go) test|make[^\n;|&]{0,80} -j\d{0,3}|pytest[^\n;|&]{0,200} -n)\b/;

/** Threads or a folder's own order decide which of the result's lines comes first. */
export const hasNoOrder = ({ tool, command }: Cause): boolean =>
  /^(?:glob|grep|grep_search)$/i.test(tool) ||
  (WORKS_IN_ANY_ORDER.test(command) && !DRAWS.test(command) && !/\bsort\b/.test(command));

const WORD = /^(?:[A-Z]?[a-z]*|[A-Z]*)$/;
const MIN_RANDOM_CHARS = 4;

/** A temporary name has a fixed part, and a number or a random part of a fixed length. Two words are not random. */
function areTemporaryNames(was: string, now: string): boolean {
  if (was.replace(/\d+/g, "0") === now.replace(/\d+/g, "0")) return true;
  if (was.length !== now.length) return false;
  const places = Array.from(was, (_, at) => at).filter((at) => was[at] !== now[at]);
  const parts = [was, now].map((name) => name.slice(places[0], (places.at(-1) as number) + 1));
  return places.length >= MIN_RANDOM_CHARS && (was.startsWith("tmp") || !parts.every((part) => WORD.test(part)));
}

/** A pattern sees one value. Some that fit it show only beside the other that they are data. */
export function canBeNoise({ kind, value: was }: Noise, { kind: laterKind, value: now }: Noise): boolean {
  if (kind !== laterKind) return false;
  if (was === now) return true;
  if (kind === "temporary") return areTemporaryNames(was, now);
  if (kind === "commit") return was.length === now.length && /[a-f]/.test(was + now);
  if (kind === "epoch") return Number(now) >= Number(was);
  return kind !== "handle" || was.split("/").length === now.split("/").length;
}
