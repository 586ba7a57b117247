import { z } from "zod";
import { listOf, setting, text } from "../../common/setting.js";

const UNIT_MS: Readonly<Record<string, number>> = { s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };
const NOT_AN_AGE = "must be a number and one of s, m, h and d, such as 30d";

const ageMs = z
  .string(NOT_AN_AGE)
  .regex(/^\d{1,9}(\.\d+)?[smhd]$/, NOT_AN_AGE)
  .transform((age) => Number.parseFloat(age) * (UNIT_MS[age.slice(-1)] ?? Number.NaN));

/** Why something that was chosen stays, unless `--also` names that reason. */
export const GUARDS = ["open", "unacknowledged", "partial"] as const;
export type Guard = (typeof GUARDS)[number];

export const PRUNE = {
  older_than: setting(ageMs.optional(), "AGE", "only what has not changed for so long, such as 12h or 30d"),
  run: setting(listOf(text), "ID_OR_NAME", "only this run's episodes; can be repeated", { list: true }),
  also: setting(
    listOf(z.enum(GUARDS)),
    "KIND",
    "open (never ended), unacknowledged (no trainer has finished with it) or partial (partly in a store that is not named); can be repeated",
    { list: true },
  ),
  delete: setting(z.boolean().default(false), null, "delete it; without this it is only shown"),
};
