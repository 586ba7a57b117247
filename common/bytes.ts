import { z } from "zod";

/** Binary data in a reply. JSON has it as base64. */
export class Bytes extends Uint8Array {
  /** Shares the view's memory. */
  static over({ buffer, byteOffset, byteLength }: ArrayBufferView): Bytes {
    return new Bytes(buffer as ArrayBuffer, byteOffset, byteLength);
  }

  toJSON(): string {
    return Buffer.from(this.buffer, this.byteOffset, this.byteLength).toString("base64");
  }
}

export const bytesSchema = z
  .union([z.string(), z.instanceof(Bytes)])
  .transform((sent) => (typeof sent === "string" ? Bytes.over(Buffer.from(sent, "base64")) : sent))
  // JSON Schema has no type for the result, which is written as it was read.
  .pipe(z.any().meta({ type: "string", contentEncoding: "base64" }) as z.ZodType<Bytes, Bytes>);
