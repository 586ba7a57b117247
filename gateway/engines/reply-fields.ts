// Fields that vLLM's and SGLang's replies share.
import { z } from "zod";
import type { EngineRoutes, EngineVersion } from "./engine.js";

/** The sink checks the values. */
export const uncheckedList = <T = unknown>(): z.ZodType<T[]> => z.custom<T[]>(Array.isArray, "expected a list");

/** Both servers' label until a trainer sets one. */
const UNSET = ["default", ""];
const WHOLE_NUMBER = /^(0|[1-9]\d{0,14})$/;

export const weightVersionsSchema = z
  .array(z.object({ version: z.string().max(1000), start: z.int(), end: z.int() }))
  .transform((spans): EngineVersion[] =>
    spans
      .filter(({ version }) => !UNSET.includes(version))
      .map(({ version, ...span }) => ({ ...span, version: WHOLE_NUMBER.test(version) ? Number(version) : version })),
  )
  .nullish();

const ARRAY_TYPES = { "|u1": Uint8Array, "<u2": Uint16Array, "<i4": Int32Array };

function arrayOf(type: keyof typeof ARRAY_TYPES, bytes: Buffer): EngineRoutes["experts"] {
  const { BYTES_PER_ELEMENT: width } = ARRAY_TYPES[type];
  if (bytes.length % width !== 0) throw new Error("its routed experts are cut short");
  const { buffer, byteOffset } = bytes.byteOffset % width === 0 ? bytes : new Uint8Array(bytes);
  return new ARRAY_TYPES[type](buffer as ArrayBuffer, byteOffset, bytes.length / width);
}

/** SGLang's form, which has no shape. */
export const bareRoutes = (base64: string): EngineRoutes => ({
  experts: arrayOf("<i4", Buffer.from(base64, "base64")),
});

/** The start of a file of version 1, which is what NumPy writes unless the header needs more than 64 kB. */
const NPY_HEADER =
  /^\x93NUMPY.{4}\{'descr': '(\|u1|<u2|<i4)', 'fortran_order': False, 'shape': \((\d+), (\d+), (\d+)\), \} *\n/s;

/** vLLM's form: a `.npy` file. */
export function npyRoutes(base64: string): EngineRoutes {
  const file = Buffer.from(base64, "base64");
  const [header, type, ...sizes] = NPY_HEADER.exec(file.toString("latin1", 0, 256)) ?? [];
  if (!header) throw new Error("its routed experts are not a .npy array of whole numbers in three dimensions");
  const experts = arrayOf(type as keyof typeof ARRAY_TYPES, file.subarray(header.length));
  const shape = sizes.map(Number);
  if (experts.length !== shape.reduce((product, size) => product * size))
    throw new Error(`its routed experts do not fill their shape, ${shape.join(" by ")}`);
  return { experts, shape };
}
