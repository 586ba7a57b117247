// The connection to Docker, or to Podman's compatible API.

import type Docker from "dockerode";
import { z } from "zod";
import { InputError, messageOf } from "../../../../common/errors.js";
import { importOptional } from "../../../../common/install/optional.js";
import { retry } from "../../../../common/retry.js";
import { OWNER_LABEL } from "../../remote/backend.js";

const REQUEST_TIMEOUT_MS = 120_000;

const infoSchema = z.object({
  OSType: z.string(),
  Architecture: z.string(),
  SystemTime: z.string(),
  MemoryLimit: z.boolean().optional(),
  PidsLimit: z.boolean().optional(),
  CpuCfsQuota: z.boolean().optional(),
});
export type DaemonInfo = z.output<typeof infoSchema>;

/** The option that keeps a request to a stuck daemon from waiting for ever. */
export const timely = (ms = REQUEST_TIMEOUT_MS): { abortSignal: AbortSignal } => ({
  abortSignal: AbortSignal.timeout(ms),
});

/** Unset when the daemon did not answer. */
export const statusOf = (error: unknown): number | undefined =>
  z.object({ statusCode: z.number() }).safeParse(error).data?.statusCode;

/** For `catch`, where the thing asked for may not exist. */
export function unlessMissing(error: unknown): undefined {
  if (statusOf(error) !== 404) throw error;
}

/** The declared type of `info` lacks the options that it takes. */
export const infoOf = async (docker: Docker): Promise<DaemonInfo> =>
  infoSchema.parse(await Reflect.apply(docker.info, docker, [timely(30_000)]));

export async function connectDaemon(): Promise<{ docker: Docker; info: DaemonInfo }> {
  const host = process.env.DOCKER_HOST;
  // The client would accept any host key.
  if (host?.startsWith("ssh:"))
    throw new InputError(
      "DOCKER_HOST: ssh:// is not supported. Forward the daemon's socket with ssh -L, and name that",
    );
  const { default: Client } = await importOptional<{ default: typeof Docker }>("dockerode");
  try {
    const docker = new Client();
    const info = await infoOf(docker);
    if (info.OSType !== "linux") throw new Error(`it runs ${info.OSType} containers`);
    return { docker, info };
  } catch (error) {
    throw new InputError(
      `cannot use Docker or Podman at ${host ? "DOCKER_HOST" : "the usual socket (DOCKER_HOST is not set)"}: ${messageOf(error)}`,
    );
  }
}

/** Safe to repeat, and beside the daemon's own removal. When it resolves, the container has gone. */
export async function removeContainer(container: Docker.Container): Promise<void> {
  await retry(() => container.remove({ force: true, v: true, ...timely() }).catch(unlessMissing), {
    restsMs: [100],
    forMs: REQUEST_TIMEOUT_MS,
    // A removal under way is a conflict to Docker, and a server error to Podman.
    when: (error) => statusOf(error) !== undefined,
  });
}

export async function removeContainersOf(docker: Docker, owner: string): Promise<number> {
  const filters = { label: [`${OWNER_LABEL}=${owner}`] };
  const listed = z
    .array(z.object({ Id: z.string() }))
    .parse(await docker.listContainers({ all: true, filters, ...timely() }));
  await Promise.all(listed.map(({ Id }) => removeContainer(docker.getContainer(Id))));
  return listed.length;
}
