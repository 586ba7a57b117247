// Writes GGUF version 3, llama.cpp's model format.
import type { Tensor } from "./safetensors.js";

const ALIGNMENT = 32;
const VALUE_TYPE = { uint32: 4, int32: 5, float32: 6, string: 8, array: 9 } as const;
const TENSOR_TYPE = { F32: 0, F16: 1, BF16: 30 } as const;

export type GgufValue =
  | string
  | { readonly uint32: number }
  | { readonly float32: number }
  | { readonly strings: readonly string[] }
  | { readonly int32s: readonly number[] };

const uint32 = (value: number): Buffer => Buffer.from(Uint32Array.of(value).buffer);
const uint64 = (value: number): Buffer => Buffer.from(BigUint64Array.of(BigInt(value)).buffer);
const string = (text: string): Buffer => Buffer.concat([uint64(Buffer.byteLength(text)), Buffer.from(text)]);
const padding = (length: number): Buffer => Buffer.alloc((ALIGNMENT - (length % ALIGNMENT)) % ALIGNMENT);

function encodeValue(value: GgufValue): Buffer[] {
  if (typeof value === "string") return [uint32(VALUE_TYPE.string), string(value)];
  if ("uint32" in value) return [uint32(VALUE_TYPE.uint32), uint32(value.uint32)];
  if ("float32" in value) return [uint32(VALUE_TYPE.float32), Buffer.from(Float32Array.of(value.float32).buffer)];
  const [type, items] =
    "strings" in value ? [VALUE_TYPE.string, value.strings.map(string)] : [VALUE_TYPE.int32, value.int32s.map(uint32)];
  return [uint32(VALUE_TYPE.array), uint32(type), uint64(items.length), Buffer.concat(items)];
}

/** Yields the file piece by piece, with one tensor in memory at a time. */
export async function* encodeGguf(
  metadata: Readonly<Record<string, GgufValue>>,
  tensors: readonly Tensor[],
  onProgress: (done: number, total: number) => void,
): AsyncGenerator<Buffer> {
  const entries = Object.entries(metadata);
  const parts = [Buffer.from("GGUF"), uint32(3), uint64(tensors.length), uint64(entries.length)];
  for (const [key, value] of entries) parts.push(string(key), ...encodeValue(value));
  let total = 0;
  for (const { name, shape, dtype, byteLength } of tensors) {
    parts.push(
      string(name),
      uint32(shape.length),
      ...shape.toReversed().map(uint64),
      uint32(TENSOR_TYPE[dtype]),
      uint64(total),
    );
    total += byteLength + padding(byteLength).length;
  }
  const header = Buffer.concat(parts);
  yield Buffer.concat([header, padding(header.length)]);

  let done = 0;
  for (const tensor of tensors) {
    const data = Buffer.concat([await tensor.read(), padding(tensor.byteLength)]);
    yield data;
    done += data.length;
    onProgress(done, total);
  }
}
