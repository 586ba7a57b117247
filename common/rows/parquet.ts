import { isUtf8 } from "node:buffer";
import { getHeapStatistics } from "node:v8";
import {
  asyncBufferFromFile,
  parquetMetadataAsync,
  parquetReadObjects,
  parquetSchema,
  type SchemaTree,
} from "hyparquet";
import { compressors } from "hyparquet-compressors";
import { imageDimensionsFromData } from "image-dimensions";
import { InputError, messageOf } from "../errors.js";
import { dataUrl } from "../images.js";
import { asJson, isIndexColumn, type Row } from "./row.js";

const typesIn = ({ element, children }: SchemaTree): unknown[] => [
  element.converted_type ?? element.type,
  ...children.flatMap(typesIn),
];

/** As a double, a 32-bit 0.1 is 0.10000000149, and a decimal 0.3 comes as 0.30000000000000004. */
function asWritten(column: SchemaTree): (value: number) => number {
  const types = typesIn(column);
  const [hasFloats, hasDecimals] = [types.includes("FLOAT"), types.includes("DECIMAL")];
  return (value) => {
    if (!hasFloats || Math.fround(value) !== value) return hasDecimals ? Number(value.toPrecision(15)) : value;
    const rounded = [6, 7, 8, 9].map((digits) => Number(value.toPrecision(digits)));
    return rounded.find((each) => Math.fround(each) === value) ?? value;
  };
}

const utf8 = new TextDecoder();

/** Bytes are read as text, which would destroy an image. */
function stringFromBytes(bytes: Uint8Array | undefined): string | undefined {
  const image = bytes && !isUtf8(bytes) && imageDimensionsFromData(bytes);
  return image ? dataUrl(`image/${image.type}`, bytes) : bytes && utf8.decode(bytes);
}

/** Holds one row group at a time. */
export async function* parquetRows(path: string): AsyncGenerator<Row> {
  const parsers = { stringFromBytes };
  let rowStart = 0;
  try {
    const file = await asyncBufferFromFile(path);
    const metadata = await parquetMetadataAsync(file);
    const columns = parquetSchema(metadata)
      .children.map((column) => ({ name: column.element.name, fraction: asWritten(column) }))
      .filter(({ name }) => !isIndexColumn(name));
    for (const { num_rows: count, total_byte_size: bytes } of metadata.row_groups) {
      if (bytes > getHeapStatistics().heap_size_limit / 2)
        throw new Error(`a row group of ${bytes >> 20n} MB does not fit in memory; write smaller ones`);
      const rowEnd = rowStart + Number(count);
      for (const row of await parquetReadObjects({ file, metadata, compressors, parsers, rowStart, rowEnd })) {
        const value = Object.fromEntries(columns.map(({ name, fraction }) => [name, asJson(row[name], fraction)]));
        yield { line: ++rowStart, countsRows: true, value };
      }
    }
  } catch (error) {
    const place = rowStart > 0 ? `${path}: row ${rowStart + 1}` : path;
    throw new InputError(`${place}: cannot be read as Parquet: ${messageOf(error)}`);
  }
}
