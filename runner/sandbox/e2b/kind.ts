import { z } from "zod";
import { InputError } from "../../../common/errors.js";
import { numeric, setting } from "../../../common/setting.js";
import type { TaskCheck } from "../../task/task.js";
import { remoteSandboxes, type SandboxKind } from "../kind.js";
import { readAccount } from "./account.js";

const settings = {
  e2b_rate: setting(
    numeric(z.number().min(0.01)).default(1),
    "N",
    "how many sandboxes to create on E2B in a second, at most",
  ),
};

/** A team, a name and a tag. Only the tag may have dots. */
const checkTemplate: TaskCheck = ({ image }) =>
  image !== null && !/^([\w-]+\/)?[\w-]+(:[\w.-]+)?$/.test(image)
    ? `image: on E2B it names a template, so build one from ${image}`
    : null;

export const e2b: SandboxKind<typeof settings> = {
  settings,
  async prepare(config, context) {
    if (config.sidecar_image !== undefined)
      throw new InputError("--sidecar-image: E2B mounts no images. Leave it out, or build it into the template");
    const options = {
      account: readAccount(process.env),
      creationsPerSecond: config.e2b_rate,
      maxProcesses: config.max_processes,
    };
    return remoteSandboxes(config, context, checkTemplate, async (agent) => {
      const { connectE2b } = await import("./backend.js");
      return connectE2b({ ...options, agent });
    });
  },
};
