import { z } from "zod";
import { InputError } from "../../../../common/errors.js";
import { numeric, setting } from "../../../../common/setting.js";
import type { TaskCheck } from "../../../task/task.js";
import { remoteKind } from "../../remote/kind.js";
import { readAccount } from "./account.js";

const settings = {
  e2b_rate: setting(
    numeric(z.number().min(0.01)).default(1),
    "N",
    "the most sandboxes to create in a second; set it to your plan's limit",
    { condition: "never" },
  ),
};

/** A team, a name and a tag. Only the tag may have dots. */
const checkTemplate: TaskCheck = ({ image }) =>
  image !== null && !/^([\w-]+\/)?[\w-]+(:[\w.-]+)?$/.test(image)
    ? `image: on E2B it names a template, so build one from ${image}`
    : null;

export const e2b = remoteKind({
  order: 4,
  sdk: "@e2b/code-interpreter",
  settings,
  checkSettings(config) {
    if (config.sidecar_image !== undefined)
      throw new InputError("--sidecar-image: E2B mounts no images. Leave it out, or build it into the template");
    readAccount(process.env);
  },
  checkTask: checkTemplate,
  connect: async (options, { e2b_rate: creationsPerSecond }) =>
    (await import("./backend.js")).connectE2b({ ...options, account: readAccount(process.env), creationsPerSecond }),
});
