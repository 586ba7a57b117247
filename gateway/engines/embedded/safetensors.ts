import { type FileHandle, open } from "node:fs/promises";
import { z } from "zod";
import { InputError } from "../../../common/errors.js";
import { isRecord, tryParseJson } from "../../../common/json.js";

const BYTES_PER_VALUE = { F32: 4, F16: 2, BF16: 2 } as const;
const MAX_HEADER_BYTES = 100_000_000;

export type Dtype = keyof typeof BYTES_PER_VALUE;

export interface Tensor {
  readonly name: string;
  readonly dtype: Dtype;
  /** Outermost first. */
  readonly shape: readonly number[];
  readonly byteLength: number;
  read(): Promise<Buffer>;
}

const entrySchema = z.object({
  dtype: z.enum(["F32", "F16", "BF16"]),
  shape: z.array(z.int().positive()),
  data_offsets: z.tuple([z.int().nonnegative(), z.int().nonnegative()]),
});

async function readRange(path: string, position: number, length: number): Promise<Buffer> {
  const file: FileHandle = await open(path);
  try {
    const { buffer, bytesRead } = await file.read(Buffer.alloc(length), 0, length, position);
    if (bytesRead < length) throw new InputError(`${path} is cut short`);
    return buffer;
  } finally {
    await file.close();
  }
}

/** Lists a file's tensors without loading them. */
export async function listTensors(path: string): Promise<Tensor[]> {
  const headerBytes = Number((await readRange(path, 0, 8)).readBigUInt64LE());
  const header = headerBytes <= MAX_HEADER_BYTES && tryParseJson((await readRange(path, 8, headerBytes)).toString());
  if (!isRecord(header)) throw new InputError(`${path} is not a safetensors file; is it a Git LFS pointer?`);

  const entries = Object.entries(header).filter(([name]) => name !== "__metadata__");
  return entries.map(([name, entry]) => {
    const parsed = entrySchema.safeParse(entry);
    if (!parsed.success) throw new InputError(`${path}: ${name} is not a float32, float16 or bfloat16 tensor`);
    const { dtype, shape, data_offsets: offsets } = parsed.data;
    const byteLength = shape.reduce((size, length) => size * length, BYTES_PER_VALUE[dtype]);
    return { name, dtype, shape, byteLength, read: () => readRange(path, 8 + headerBytes + offsets[0], byteLength) };
  });
}

function halfToFloat(bits: number): number {
  const exponent = (bits >> 10) & 31;
  const fraction = (bits & 1023) / 1024;
  const size =
    exponent === 0 ? fraction * 2 ** -14 : (1 + fraction) * (exponent === 31 ? Number.NaN : 2 ** (exponent - 15));
  return bits & 0x8000 ? -size : size;
}

/** The same values in float32, which holds both 16-bit types exactly. */
export function asFloat32(tensor: Tensor): Tensor {
  if (tensor.dtype === "F32") return tensor;
  const read = async (): Promise<Buffer> => {
    const source = await tensor.read();
    const wide = Buffer.alloc(source.length * 2);
    for (let at = 0; at < source.length; at += 2) {
      const bits = source.readUInt16LE(at);
      if (tensor.dtype === "BF16") wide.writeUInt16LE(bits, at * 2 + 2);
      else wide.writeFloatLE(halfToFloat(bits), at * 2);
    }
    return wide;
  };
  return { ...tensor, dtype: "F32", byteLength: tensor.byteLength * 2, read };
}
