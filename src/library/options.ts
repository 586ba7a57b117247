import { InputError } from "../../common/errors.js";
import type { Setting, ValuesOf } from "../../common/setting.js";
import { resolveConfig } from "../settings/resolve.js";

type OneOrMany<T> = T extends readonly (infer Item)[] ? Item | readonly Item[] : T;

/** A recipe's keys, each optional. They win over those of the file that `recipe` names. */
export type Options<Settings> = {
  readonly [Key in keyof Settings]?: OneOrMany<ValuesOf<Settings>[Key]> | undefined;
} & {
  readonly recipe?: string | undefined;
};

export async function configOf<Settings extends Record<string, Setting>>(
  settings: Settings,
  { recipe, ...given }: { readonly recipe?: string | undefined },
): Promise<ValuesOf<Settings>> {
  const unknown = Object.keys(given).find((key) => !Object.hasOwn(settings, key));
  if (unknown !== undefined) throw new InputError(`${unknown}: unknown option; the options are flags, written with _`);
  return resolveConfig(settings, recipe, given);
}
