import { z } from "zod";
import { listOf, numeric, setting, text } from "../../common/setting.js";

/** Those that several kinds read. */
export const SANDBOX = {
  image: setting(text.optional(), "IMAGE", "the image for tasks that name none"),
  sidecar_image: setting(text.optional(), "IMAGE", "the sidecar and its preset, as Dockerfile.tool builds them"),
  sandbox_lease: setting(
    numeric(z.int().min(90).max(86_400)).default(300),
    "SECONDS",
    "how long a remote sandbox outlives a dead runner",
  ),
  mount: setting(listOf(text), "PATH[:TARGET]", "show a host path in the sandbox, read-only; can be repeated", {
    list: true,
    path: "always",
  }),
  cpus: setting(numeric(z.number().positive()).default(2), "N", "the processor cores that a remote sandbox may use"),
  memory_mb: setting(
    numeric(
      z
        .int()
        .min(256)
        .max(2 ** 24),
    ).default(4096),
    "MB",
    "a sandbox's memory, its files included",
  ),
  disk_mb: setting(
    numeric(
      z
        .int()
        .positive()
        .max(2 ** 24),
    ).default(1024),
    "MB",
    "the size of each writable folder in a sandbox",
  ),
  max_processes: setting(
    numeric(
      z
        .int()
        .min(64)
        .max(2 ** 20),
    ).default(512),
    "N",
    "processes and threads in a sandbox",
  ),
};
