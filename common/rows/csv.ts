import { pipeline } from "node:stream";
import { CsvError, type Options, parse } from "csv-parse";
import { parse as parseAll } from "csv-parse/sync";
import { InputError } from "../errors.js";
import { countLineEnds } from "../text-file.js";
import { isIndexColumn, MAX_ROW_MB, ROW_TOO_LONG, type Row } from "./row.js";

const DELIMITERS = [",", ";", "\t", "|"];
const DIALECT = { record_delimiter: ["\r\n", "\n", "\r"], relax_column_count: true, relax_quotes: true };

interface Line {
  readonly line: number;
  readonly record: string[];
  readonly raw: string;
}

const isFilled = (cell: string): boolean => cell.trim() !== "";
/** A title or a comment above the table is not its header. */
const isHeader = (cells: string[]): boolean => cells.filter(isFilled).length > 1 && !cells[0]?.startsWith("# ");

type Dialect = Options & { readonly delimiter: string };

/** The share of the first rows that are as wide as their header. Those with no stray quote count twice. */
function trial(head: string, delimiter: string): { dialect: Dialect; fit: number } {
  const read = (options: Options): string[][] =>
    parseAll(head, { ...options, skip_records_with_error: true, skip_records_with_empty_values: true });
  const header = read({ ...DIALECT, delimiter }).find(isHeader);
  const dialect = { ...DIALECT, delimiter, trim: delimiter !== "\t" && Boolean(header?.[1]?.startsWith(" ")) };
  const records = read(dialect);
  const fitting = [...records, ...read({ ...dialect, relax_quotes: false })].filter(
    ({ length }) => length === header?.length,
  );
  return { dialect, fit: fitting.length / (records.length + 1) };
}

const dialectOf = (head: string): Dialect =>
  DELIMITERS.map((delimiter) => trial(head, delimiter)).reduce((best, next) => (next.fit > best.fit ? next : best))
    .dialect;

async function* linesOf(chunks: AsyncIterable<string>, path: string, dialect: Options): AsyncGenerator<Line> {
  let next = 1;
  // The parser's own count takes a CRLF inside a cell for two lines.
  const numbered = ({ record, raw }: Omit<Line, "line">): Line => {
    const line = next;
    next += record.reduce((sum, cell) => sum + countLineEnds(cell), 1);
    return { line, record, raw };
  };
  const options = { ...dialect, raw: true, max_record_size: MAX_ROW_MB * 2 ** 20, on_record: numbered };
  try {
    // Any error also ends the iteration.
    yield* pipeline(chunks, parse(options as unknown as Options), () => undefined);
  } catch (error) {
    if (!(error instanceof CsvError)) throw error;
    const cause = error.code === "CSV_MAX_RECORD_SIZE" ? ROW_TOO_LONG : "not valid CSV: a quote is not closed properly";
    throw new InputError(`${path}:${next}: ${cause}`);
  }
}

function problemOf({ record, raw }: Line, names: readonly string[], delimiter: string): string | null {
  const isRunaway = (cell: string): boolean =>
    cell.startsWith('"') && /[\r\n]/.test(cell) && !raw.includes(`"${cell.replaceAll('"', '""')}"`);
  if (record.some(isRunaway)) return "not valid CSV: a quote is not closed properly";
  const width = names.findLastIndex(isFilled) + 1;
  if (record.length >= width && !record.slice(width).some(isFilled)) return null;
  return `the header has ${width} cells and this row has ${record.length}; quote a cell that holds ${JSON.stringify(delimiter)} or a line break`;
}

/** In a file that was given CRLF line ends, so were its cells. One with both kinds, as a patch can be, was not. */
const withPlainEnds = (cell: string): string => (/(?<!\r)\n/.test(cell) ? cell : cell.replaceAll("\r\n", "\n"));

/** Every cell is text, and an empty one is null. */
export async function* csvRows(chunks: AsyncIterable<string>, path: string, head: string): AsyncGenerator<Row> {
  const dialect = dialectOf(head);
  const { delimiter } = dialect;
  const tidy = /^[^\n]*\r\n/.test(head) ? withPlainEnds : String;
  let names: string[] | undefined;
  for await (const each of linesOf(chunks, path, dialect)) {
    const { line, record } = each;
    const trimmed = record.map((cell) => cell.trim());
    if (!names) {
      if (!isHeader(record)) continue;
      const twice = trimmed.find((name, at) => name && trimmed.indexOf(name) < at);
      if (twice) throw new InputError(`${path}:${line}: the header names the column ${JSON.stringify(twice)} twice`);
      names = trimmed;
      continue;
    }
    // Files that were joined together repeat their header.
    if (!record.some(isFilled) || names.every((name, at) => name === trimmed[at])) continue;
    const error = problemOf(each, names, delimiter);
    const cells = names.flatMap((name, at) => (isIndexColumn(name) ? [] : [[name, tidy(record[at] ?? "") || null]]));
    yield error ? { line, error } : { line, delimiter, value: Object.fromEntries(cells) };
  }
  if (!names && isFilled(head))
    throw new InputError(`${path}: it is not JSON, YAML or Parquet, and has no CSV header of two or more columns`);
}
