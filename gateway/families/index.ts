import { InputError } from "../../src/shared/errors.js";
import type { Family } from "./family.js";
import { hermes } from "./hermes.js";

const FAMILIES: readonly Family[] = [hermes];

export function chooseFamily(template: string, name?: string): Family {
  const family = FAMILIES.find((each) => (name === undefined ? each.matches(template) : each.name === name));
  if (family) return family;
  const known = FAMILIES.map((each) => each.name).join(", ");
  throw new InputError(
    name === undefined
      ? `--model: its chat template belongs to no known family; if it writes tool calls as one does, set --family (${known})`
      : `--family: ${name} is not one of ${known}`,
  );
}
