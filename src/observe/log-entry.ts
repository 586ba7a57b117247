import { printableJson } from "../../common/escape.js";
import type { LogEntry } from "../../common/log.js";
import { hideSecrets } from "../../common/secrets.js";

export function jsonLine({ level, event, message, fields }: LogEntry): string {
  const line = JSON.stringify({ time: new Date(), level, event, message, ...fields }, (_, value: unknown) =>
    typeof value === "string" ? hideSecrets(value) : value,
  );
  return printableJson(line);
}
