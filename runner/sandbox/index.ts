// What follows from the list in kinds.ts: the flags, a run's sandboxes, and the settings that tell runs apart.
import { z } from "zod";
import { type Settings, setting, topic, type ValuesOf } from "../../common/setting.js";
import { inOrder, type Task } from "../task/task.js";
import { type KindConfig, SANDBOX, type SandboxContext, type Sandboxes, type SandboxKind, USUAL_SIZE } from "./kind.js";
import * as kinds from "./kinds.js";

const KINDS = { ...kinds };
type Name = keyof typeof KINDS;
type Intersection<Union> = (Union extends unknown ? (each: Union) => void : never) extends (all: infer All) => void
  ? All
  : never;

const kindOf = (name: Name) => KINDS[name] as SandboxKind;
const listed = inOrder(Object.keys(KINDS).map((name) => ({ name: name as Name, ...kindOf(name as Name) })));
const names = listed.map(({ name }) => name) as [Name, ...Name[]];

const COMMON = topic("Sandboxes", {
  sandbox: setting(z.enum(names).default(names[0]), "KIND", `where episodes run: ${names.join(", ")}`, {
    essential: true,
  }),
  ...SANDBOX,
});
const OF_KINDS: Intersection<NonNullable<(typeof KINDS)[Name]["settings"]>> = Object.assign(
  {},
  ...listed.map(({ name, settings = {} }) => topic(`With --sandbox ${name}`, settings)),
);
export const SANDBOX_SETTINGS = { ...COMMON, ...OF_KINDS };
type SandboxConfig = ValuesOf<typeof SANDBOX_SETTINGS>;

const withUsualSize = (config: SandboxConfig): SandboxConfig & KindConfig => ({
  ...config,
  cpus: config.cpus ?? USUAL_SIZE.cpus,
  memory_mb: config.memory_mb ?? USUAL_SIZE.memory_mb,
  disk_mb: config.disk_mb ?? USUAL_SIZE.disk_mb,
});

const ANY_MACHINE = { cpus: Number.POSITIVE_INFINITY, memory_mb: Number.POSITIVE_INFINITY };

/** A task that gets less than it asks for can fail whatever the policy does. */
function checkResources({ resources }: Task, config: SandboxConfig, machine: Sandboxes["machine"]): string | null {
  const ceilings = [
    ["cpus", machine?.cpus ?? config.cpus, machine ? "this machine has" : "--cpus is"],
    ["memory_mb", config.memory_mb ?? machine?.memory_mb, config.memory_mb ? "--memory-mb is" : "this machine has"],
    ["disk_mb", config.disk_mb, "--disk-mb is"],
  ] as const;
  for (const [name, most, source] of ceilings) {
    const needed = resources?.[name] ?? 0;
    if (most && needed > most) return `resources.${name}: the task needs ${needed}, and ${source} ${most}`;
  }
  return null;
}

/** Names a kind that can, where the chosen one cannot. */
function checkAbilities({ user, build, image, install }: Task, chosen: Name): string | null {
  const lacks = ({ givesWholeMachine, buildsImages, installs }: SandboxKind): string | null => {
    if (user && !givesWholeMachine) return "keep an agent with the whole machine from the tests and the reward";
    if (install && !image && !build && !installs) return "install a task that has no image";
    return build && !buildsImages ? "build a Dockerfile" : null;
  };
  const lacking = lacks(kindOf(chosen));
  const able = lacking && listed.find((kind) => !lacks(kind));
  return lacking && `--sandbox ${chosen} cannot ${lacking}${able ? `; use --sandbox ${able.name}` : ""}`;
}

/** Those of the kind that --sandbox names. */
export async function sandboxesFor(config: SandboxConfig, context: SandboxContext): Promise<Sandboxes> {
  const sandboxes = await kindOf(config.sandbox).prepare(withUsualSize(config), context);
  const machine = sandboxes.machine && context.isElsewhere ? ANY_MACHINE : sandboxes.machine;
  return {
    ...sandboxes,
    checkTask: (task, files) =>
      checkAbilities(task, config.sandbox) ?? sandboxes.checkTask(task, files) ?? checkResources(task, config, machine),
  };
}

/** The settings that can change a reward. Another kind's are left out, so that a new kind moves no stored run's id. */
export function sandboxConditions(config: SandboxConfig): Record<string, unknown> {
  const { settings = {}, normalize } = kindOf(config.sandbox);
  const sized = withUsualSize(config);
  const given: Record<string, unknown> = { ...sized, ...normalize?.(sized) };
  const conditions = Object.entries(SANDBOX_SETTINGS as Settings).filter(([key, { condition }]) =>
    condition ? condition === "always" : key in COMMON || key in settings,
  );
  return Object.fromEntries(conditions.map(([key]) => [key, given[key] ?? null]));
}
