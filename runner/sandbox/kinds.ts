import { z } from "zod";
import { setting, topic } from "../../common/setting.js";
import { akernel } from "./akernel/kind.js";
import { docker } from "./docker/kind.js";
import { e2b } from "./e2b/kind.js";
import { kubernetes } from "./kubernetes/kind.js";
import { local } from "./local/kind.js";
import { SANDBOX } from "./settings.js";

export const SANDBOX_KINDS = {
  local,
  docker,
  kubernetes,
  e2b,
  akernel,
};

type Kinds = typeof SANDBOX_KINDS;
type Intersection<Union> = (Union extends unknown ? (each: Union) => void : never) extends (all: infer All) => void
  ? All
  : never;

const names = Object.keys(SANDBOX_KINDS) as (keyof Kinds)[];
const ofKinds: Intersection<Kinds[keyof Kinds]["settings"]> = Object.assign(
  {},
  ...names.map((name) => topic(`With --sandbox ${name}`, SANDBOX_KINDS[name].settings)),
);

export const SANDBOX_SETTINGS = {
  ...topic("Sandboxes", {
    sandbox: setting(z.enum(names).default("local"), "KIND", `where episodes run: ${names.join(", ")}`, {
      essential: true,
    }),
    ...SANDBOX,
  }),
  ...ofKinds,
};
