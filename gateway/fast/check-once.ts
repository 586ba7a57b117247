// A fast path for validation. What a later body repeats is the same object, and is not checked again.
import { z } from "zod";
import { validate } from "../../common/http/body.js";
import { isRecord } from "../../common/json.js";

/** Of one schema's requests. */
const MAX_FORMS = 64;

const checked = new WeakMap<object, { readonly schema: unknown; readonly result: unknown }>();
/** By the names of a request's fields: what the schema has made of a request with just those. */
const forms = new WeakMap<object, Map<string, object>>();

function checkWhole<T>(schema: z.ZodType<T>, value: unknown, path?: readonly PropertyKey[]): T {
  const known = checked.get(value as object);
  if (known?.schema === schema) return known.result as T;
  const result = validate(schema, value, path);
  if (typeof value === "object" && value) checked.set(value, { schema, result });
  return result;
}

/** A request has few of its schema's many fields, and repeats the large ones. */
function checkFields(schema: z.ZodObject, body: Record<string, unknown>): unknown {
  const { shape } = schema;
  const names = Object.keys(body).filter((name) => Object.hasOwn(shape, name));
  const known = forms.get(schema) ?? new Map<string, object>();
  const form = known.get(names.join());
  if (!form) {
    const request = validate(schema, body);
    const absent = Object.entries(request).filter(([name]) => !names.includes(name));
    if (known.size < MAX_FORMS) forms.set(schema, known.set(names.join(), Object.fromEntries(absent)));
    return request;
  }
  try {
    const request: Record<string, unknown> = { ...form };
    for (const name of names) request[name] = checkWhole(shape[name], body[name]);
    return request;
  } catch {
    // For the same message.
    return validate(schema, body);
  }
}

/** As `validate`. */
export function checkOnce<T>(schema: z.ZodType<T>, value: unknown, path?: readonly PropertyKey[]): T {
  const isRequest = !path && isRecord(value) && schema instanceof z.ZodObject;
  const isByField = isRequest && !schema.def.checks?.length && !schema.def.catchall;
  return isByField ? (checkFields(schema, value) as T) : checkWhole(schema, value, path);
}
