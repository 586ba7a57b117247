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
export const after = (label: string, value: string): string => `(?<=${label})${value}`;
export const labelled = (label: string, value: string): string =>
  after(raw`${START}${label}\\?["']?[ :=#(]{1,4}\\?["']?`, value);

const MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)(?:uary|ruary|ch|il|e|y|ust|tember|ober|ember)?";
const WEEKDAY = "(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)(?:day|sday|nesday|rsday|urday)?,? )?";
/** An earlier year is data, since no clock of ours shows it. */
const YEAR = raw`20(?:2[5-9]|[3-9]\d)`;
const ZONE = raw`(?:Z| ?[+-]\d\d:?\d\d| (?:UTC|GMT|[A-Z]{1,2}[SDE]T)(?:[+-]\d{4})?)?`;
const CLOCK = raw`[0-2]?\d:[0-5]\d(?::[0-6]\d(?:[.,]\d{1,10})?)?(?: ?[AP]M)?${ZONE}`;
const DAY = any(
  raw`${YEAR}[-/][01]\d[-/][0-3]\d`,
  raw`[0-3]?\d/[0-3]?\d/${YEAR}`,
  raw`${MONTH} {1,2}[0-3]?\d(?!\d)(?:,? {1,2}${YEAR})?`,
  raw`[0-3]?\d[ /-]${MONTH}[ /-]${YEAR}`,
  `${MONTH} ${YEAR}`,
);
const UNIT = "(?:[nuµμm]?s|(?:milli|micro|nano|[mun])?sec(?:ond)?s?|min(?:ute)?s?|hours?)";
const AMOUNT = raw`\d{1,12}(?:\.\d{1,18})?(?:e-\d\d)?`;
/** No value starts inside a word, and to test that first saves most of the work. */
const CAN_START = raw`(?=[\w.])(?<![A-Za-z\d](?<!\\[nt]))`;
/** Columns and rulers are as wide as their values leave room for. */
const PADDING = / {1,12}(?=‹)|(?<=›) {1,12}|(?<====)=+/g;

export const NOISE_RULES: readonly NoiseRule[] = [
  // As in the names of logs.
  ["stamp", raw`${YEAR}-?[01]\d-?[0-3]\d[T_-][0-2]\d[_-]?[0-5]\d[_-]?[0-5]\d(?:[_-]\d{3}Z)?(?!\d)`],
  ["time", raw`${START}${WEEKDAY}${DAY}(?:(?:[T:]|,? {1,2}| at )${CLOCK}(?: ${YEAR}${ZONE})?)?(?!\d)`],
  // With no seconds it could be a line and a column.
  ["time", raw`${START}(?<!\w:)(?=\d\d?:\d\d:\d\d)${CLOCK}(?![\d:])`],
  ["time", after(raw`datetime\(`, raw`${YEAR}(?:, \d{1,6}){4,6}`)],
  ["epoch", raw`${START}(?:1[7-9]|20)\d{8}(?:\.\d{1,9}|(?:\d{3}){1,3})(?!\w)`],
  ["duration", raw`${START}(?:\d{1,3}h ?)?(?:\d{1,3}m ?)?${AMOUNT} ?${UNIT}(?: \(\d:\d\d:\d\d\))?(?!\w)`],
  ["duration", labelled("(?:[Dd]uration|[Ee]lapsed)(?:_?(?:ms|Ms|seconds|time))?", AMOUNT)],
  ["duration", labelled("(?:real|user|sys|time)", raw`\d{1,6}\.\d{2,9}`)],
  // GNU time.
  ["usage", raw`(?:\d{1,6}\.\d\d(?:user|system) ){2}[\d:.]{1,12}elapsed [^\n\\]{1,80}(?:\n|\\n)[^\n\\]{1,80}\dswaps`],
  ["speed", raw`${START}${AMOUNT} ?(?:[kKMG]i?B|it)/s(?!\w)`],
  ["temporary", after("/tmp/", raw`[\w.-]{0,60}\w{6}[\w-]{0,60}`)],
  ["temporary", raw`${START}(?:tmp\.[A-Za-z0-9]{10}|tmp[a-z0-9_]{8}|pytest-\d{1,6}(?=/))(?!\w)`],
  ["process", labelled("(?:P?PIDs?|p?pid|Pid|PGID|pgid|[Pp]rocess(?: ID| id| group)?)", raw`\d{1,7}(?!\w)`)],
  ["process", after(raw`\(node:`, raw`\d{1,7}(?=\))`)],
  ["commit", after(raw`${START}(?:commit|HEAD is now at) `, raw`[0-9a-f]{7,40}(?!\w)`)],
  ["commit", after(raw`\[[\w./-]{1,60}(?: \(root-commit\)| HEAD)? `, raw`[0-9a-f]{7,12}(?=\] )`)],
  ["address", after(" at ", raw`0x[0-9a-f]{8,16}(?!\w)`)],
  ["address", raw`${START}0x(?:0000)?(?:7f|5[56]|c0|ff)[0-9a-f]{8,10}(?!\w)`],
  // Go's stack traces.
  ["label", after("goroutine ", raw`\d{1,9}(?!\w)`)],
  ["address", after("[({]|, ", raw`0x[0-9a-f]{10,12}(?=[?,)}])`)],
  ["inode", after("(?:Device|Inode): ", raw`[\d,a-fh/]{1,24}(?!\w)`)],
  // Those that the system picks.
  [
    "port",
    after(
      raw`(?:localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1?\])(?::|', )|${START}[Pp]ort[ :=]{1,2}`,
      raw`[3-6]\d{4}(?!\w)`,
    ),
  ],
];

/** Splits texts into their noise and the rest. Of two rules that fit at one place, the first counts. */
export function noiseReader(rules = NOISE_RULES): (text: string) => { rest: string; noise: Noise[] } {
  const pattern = new RegExp(CAN_START + any(...rules.map(([, each]) => `(${each})`)), "g");
  return (text) => {
    const noise: Noise[] = [];
    const rest = text.replace(pattern, (_, ...groups: unknown[]) => {
      const at = groups.findIndex((group) => group !== undefined);
      const [kind] = rules[at] as NoiseRule;
      noise.push({ kind, value: groups[at] as string });
      return `‹${kind}›`;
    });
    return { rest: noise.length > 0 ? rest.replace(PADDING, "") : rest, noise };
  };
}

const readNoise = noiseReader();

export function withoutNoise(text: string): string {
  return readNoise(text).rest;
}
