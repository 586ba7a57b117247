// Small pieces that the dialects' replies share.
import { isRecord } from "../../common/json.js";

export type Json = Record<string, unknown>;

/** JSON text that is written as it is. Parsing a call's arguments would round big integers and reorder keys. */
export class RawJson {
  constructor(readonly text: string) {}
}

/** `JSON.stringify`, on one line, for values that can hold `RawJson`. */
export function wireJson(value: unknown): string {
  // Valid JSON has line breaks only between its tokens.
  if (value instanceof RawJson) return value.text.replace(/[\r\n]/g, " ");
  if (Array.isArray(value)) return `[${value.map(wireJson).join(",")}]`;
  if (!isRecord(value)) return JSON.stringify(value);
  const members = Object.entries(value).filter(([, member]) => member !== undefined);
  return `{${members.map(([key, member]) => `${JSON.stringify(key)}:${wireJson(member)}`).join(",")}}`;
}

export const dataEvent = (data: unknown): string => `data: ${JSON.stringify(data)}\n\n`;

export const namedEvent = (type: string, fields: Json = {}): string =>
  `event: ${type}\n${dataEvent({ type, ...fields })}`;

export const unixSeconds = (): number => Math.floor(Date.now() / 1000);
