// What differs between two runs of the same commands on the same files: the clock, and names that the system picks.
// Every repetition below is bounded or cannot start inside itself, so that any text takes linear time.

/** A kind of value, and the pattern of it. A pattern has no capturing group, and its label is in a lookbehind. */
export type NoiseRule = readonly [kind: string, pattern: string];

export interface Noise {
  readonly kind: string;
  readonly value: string;
}

const any = (...patterns: string[]): string => `(?:${patterns.join("|")})`;
const raw = String.raw;

/** A word's start, also after a line break in JSON text. */
export const START = raw`(?:(?<![\w.])|(?<=\\[nt]))`;
/** The lookahead comes first because it is the cheaper test. */
export const after = (label: string, value: string): string => `(?=${value})(?<=${label})${value}`;
const labelled = (label: string, value: string): string =>
  after(raw`${START}${label}\\?["']?[ :=#(]{1,4}\\?["']?`, value);

const MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)(?:uary|ruary|ch|il|e|y|ust|tember|ober|ember)?";
const WEEKDAY = "(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)(?:day|sday|nesday|rsday|urday)?,? )?";
const YEAR = raw`(?:19|20)\d\d`;
const ZONE = raw`(?:Z| ?[+-]\d\d:?\d\d| (?:UTC|GMT|[A-Z]{1,2}[SDE]T)(?:[+-]\d{4})?)?`;
const CLOCK = raw`[0-2]?\d:[0-5]\d(?::[0-6]\d(?:[.,]\d{1,9})?)?(?: ?[AP]M)?${ZONE}`;
const DAY = any(
  raw`${YEAR}[-/][01]\d[-/][0-3]\d`,
  raw`[0-3]?\d/[0-3]?\d/${YEAR}`,
  raw`${MONTH} {1,2}[0-3]?\d(?!\d)(?:,? {1,2}${YEAR})?`,
  raw`[0-3]?\d[ /-]${MONTH}[ /-]${YEAR}`,
  `${MONTH} ${YEAR}`,
);
const UNIT = "(?:[nuµμm]?s|(?:milli|micro|nano)?sec(?:ond)?s?|min(?:ute)?s?|hours?)";
const AMOUNT = raw`\d{1,12}(?:\.\d{1,18})?(?:e-\d\d)?`;
const PADDING = " {0,12}";

const RULES: readonly NoiseRule[] = [
  // As in the names of logs.
  ["stamp", raw`(?<!\d)${YEAR}-?[01]\d-?[0-3]\d[T_-][0-2]\d[_-]?[0-5]\d[_-]?[0-5]\d(?:[_-]\d{3}Z)?(?!\d)`],
  ["time", raw`${START}${WEEKDAY}${DAY}(?:(?:[T:]|,? {1,2}| at )${CLOCK}(?: ${YEAR}${ZONE})?)?(?!\d)`],
  // With no seconds it could be a line and a column.
  ["time", raw`${START}(?<!\w:)(?=\d\d?:\d\d:\d\d)${CLOCK}(?![\d:])`],
  ["epoch", raw`${START}(?:1[7-9]|20)\d{8}(?:\.\d{1,9}|(?:\d{3}){1,3})(?!\w)`],
  ["duration", raw`${START}(?:\d{1,3}h ?)?(?:\d{1,3}m ?)?${AMOUNT} ?${UNIT}(?: \(\d:\d\d:\d\d\))?(?!\w)`],
  ["duration", labelled("(?:[Dd]uration|[Ee]lapsed)(?:_?(?:ms|Ms|seconds|time))?", AMOUNT)],
  ["duration", labelled("(?:real|user|sys|time)", raw`\d{1,6}\.\d{2,9}`)],
  ["temporary", after("/tmp/", raw`[\w.-]{0,60}\w{6}[\w-]{0,60}`)],
  ["temporary", raw`${START}(?:tmp\.[A-Za-z0-9]{10}|tmp[a-z0-9_]{8}|pytest-\d{1,6}(?=/))(?!\w)`],
  ["process", labelled("(?:P?PIDs?|p?pid|Pid|PGID|pgid|[Pp]rocess(?: ID| id| group)?)", raw`\d{1,7}(?!\w)`)],
  ["process", after(raw`\(node:`, raw`\d{1,7}(?=\))`)],
  [
    "id",
    labelled(
      "(?:[Ss]ession|[Cc]hunk|[Rr]equest|[Aa]gent|[Tt]ask|[Ss]hell|[Tt]hread|[Cc]onversation|with)[ _-]?(?:ID|Id|id)",
      raw`[\w-]{1,80}(?![\w-])`,
    ),
  ],
  ["commit", after(raw`${START}(?:commit|HEAD is now at) `, raw`[0-9a-f]{7,40}(?!\w)`)],
  ["commit", after(raw`\[[\w./-]{1,60}(?: \(root-commit\)| HEAD)? `, raw`[0-9a-f]{7,12}(?=\] )`)],
  ["address", after(" at ", raw`0x[0-9a-f]{8,16}(?!\w)`)],
  ["address", raw`${START}0x(?:0000)?(?:7f|5[56]|c0|ff)[0-9a-f]{8,10}(?!\w)`],
  [
    "port",
    after(raw`(?:localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1?\])(?::|', )|${START}[Pp]ort[ :=]{1,2}`, raw`\d{4,5}(?!\w)`),
  ],
];

/** Splits texts into their noise and the rest. The rules that it is given come before the usual ones. */
export function noiseReader(more: readonly NoiseRule[] = []): (text: string) => { rest: string; noise: Noise[] } {
  const rules = [...more, ...RULES];
  // Columns and rulers are as wide as their values leave room for.
  const pattern = new RegExp(`${PADDING}${any(...rules.map(([, each]) => `(${each})`))}${PADDING}`, "g");
  return (text) => {
    const noise: Noise[] = [];
    const rest = text.replace(pattern, (_, ...groups: unknown[]) => {
      const at = groups.findIndex((group) => group !== undefined);
      const [kind] = rules[at] as NoiseRule;
      noise.push({ kind, value: groups[at] as string });
      return `‹${kind}›`;
    });
    return { rest: noise.length > 0 ? rest.replace(/={4,}/g, "===") : rest, noise };
  };
}

const readNoise = noiseReader();

export function withoutNoise(text: string): string {
  return readNoise(text).rest;
}
