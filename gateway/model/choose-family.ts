import { join } from "node:path";
import { z } from "zod";
import { completeFamily } from "./complete-family.js";
import type { Family } from "./families/family.js";
import { loadFamily, ownFamily, shippedFamilies } from "./families/index.js";
import { readModelJson } from "./files.js";
import { type Parts, roundTrip } from "./round-trip.js";

type PartsFor = (family: Family) => Parts;

const CONFIG = "tokenizer_config.json";
const configSchema = z.object({ response_template: z.unknown().optional() });

/** The first family that the template's text suggests and that can read its calls, unless a later one reads them more exactly. */
async function bestShipped(template: string, partsFor: PartsFor): Promise<Parts> {
  let inexact: Parts | undefined;
  for (const family of (await shippedFamilies()).filter((each) => each.matches(template))) {
    const parts = partsFor(family);
    const trip = await roundTrip(parts);
    if (trip.result === "read" && trip.leftover) inexact ??= parts;
    else if (trip.result === "read" || (trip.result !== "misread" && !inexact)) return parts;
  }
  return inexact ?? partsFor(await loadFamily("plain"));
}

/** A model's own `response_template` counts only where it tells more than a shipped family, which is more exact. */
async function detect(folder: string, template: string, partsFor: PartsFor): Promise<Parts> {
  const shipped = await bestShipped(template, partsFor);
  const { response_template: given } = await readModelJson(folder, CONFIG, configSchema);
  if (given == null || (shipped.template.rendersTools && (await roundTrip(shipped)).result === "read")) return shipped;

  const own = ownFamily(given, join(folder, CONFIG));
  const known = [...shipped.family.markers, ...shipped.family.stopTokens, ...own.stopTokens];
  const tellsMore = (own.readsCalls && !shipped.family.readsCalls) || own.markers.some((each) => !known.includes(each));
  return tellsMore ? partsFor(own) : shipped;
}

/** `named` is what `--family` gave, and `template` is the text of the one for requests with tools. */
export async function chooseFamily(
  named: string | undefined,
  folder: string,
  template: string,
  partsFor: PartsFor,
): Promise<Parts> {
  const parts = named === undefined ? await detect(folder, template, partsFor) : partsFor(await loadFamily(named));
  return { ...parts, family: await completeFamily(parts) };
}
