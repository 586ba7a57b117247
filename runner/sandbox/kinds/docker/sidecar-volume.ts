// The sidecar and a preset's folder, as a volume of the daemon's, since this machine's paths may mean nothing there.

import { stat } from "node:fs/promises";
import { basename } from "node:path";
import { addAbortSignal, Readable } from "node:stream";
import { text } from "node:stream/consumers";
import type Docker from "dockerode";
import { create as createTar } from "tar";
import { z } from "zod";
import { SharedWork } from "../../../../common/async.js";
import { digestOf, randomId } from "../../../../common/digest.js";
import { InputError, messageOf } from "../../../../common/errors.js";
import { tryParseJson } from "../../../../common/json.js";
import { log } from "../../../../common/log.js";
import { AGENT_FOLDER, type AgentNeeds } from "../../provider.js";
import { OWNER_LABEL, SIDECAR_FOLDER } from "../../remote/backend.js";
import { CONTENTS_FILE, contentsFor, contentsSchema, mismatch } from "../../remote/contents.js";
import { portableSidecar } from "../../remote/runtime.js";
import { removeContainer, timely } from "./daemon.js";
import { outputOf } from "./streams.js";

const CONTENT_LABEL = "rollcage.sidecar";
/** A volume is complete once there is an empty one with this after its name. Labels cannot be added later. */
const READY = "-ready";
const UPLOAD_TIMEOUT_MS = 3_600_000;
/** Longer than all the steps of filling a volume can take together. */
const ABANDONED_AFTER_MS = 4 * UPLOAD_TIMEOUT_MS;
const OUR_NAME = /^rollcage-sidecar-[0-9a-f]{12}-[0-9a-f]{8}$/;

const volumesSchema = z.object({
  Volumes: z.array(z.object({ Name: z.string(), CreatedAt: z.string().optional() })).nullish(),
});

export interface SidecarSource {
  /** Changes with what `fill` would put there. */
  readonly digest: string;
  /** How to make the container that `fill` gets. Any image will do where this names none. */
  readonly carrier: Pick<Docker.ContainerCreateOptions, "Image" | "Entrypoint" | "Cmd">;
  /** The container has the empty volume at `SIDECAR_FOLDER`, and has not been started. */
  fill(container: Docker.Container): Promise<void>;
}

export async function fromThisMachine(agent: AgentNeeds | undefined): Promise<SidecarSource> {
  const sidecar = await portableSidecar();
  async function upload(container: Docker.Container, folder: string, path: string): Promise<void> {
    const archive = Readable.from(createTar({ cwd: folder, portable: true, strict: true }, ["."]));
    await container.putArchive(archive, { path, ...timely(UPLOAD_TIMEOUT_MS) });
  }
  return {
    // A preset that was deleted and built again has the same name.
    digest: digestOf([basename(sidecar), agent && [basename(agent.folder), (await stat(agent.folder)).mtimeMs]]),
    carrier: { Entrypoint: ["/bin/sh"] },
    async fill(container) {
      await upload(container, sidecar, SIDECAR_FOLDER);
      if (agent) await upload(container, agent.folder, AGENT_FOLDER);
    },
  };
}

async function runToEnd(container: Docker.Container): Promise<string> {
  const output = await outputOf(container, () => undefined);
  try {
    await container.start(timely(UPLOAD_TIMEOUT_MS));
    return await text(addAbortSignal(timely().abortSignal, output));
  } finally {
    output.destroy();
  }
}

/** The daemon itself copies an image's folder into an empty volume that is mounted over it. */
export async function fromImage(name: string, id: string, agent: AgentNeeds | undefined): Promise<SidecarSource> {
  const wanted = await contentsFor(agent);
  return {
    digest: digestOf([id, wanted]),
    carrier: { Image: id, Cmd: ["-p", `fs.readFileSync("${SIDECAR_FOLDER}/${CONTENTS_FILE}", "utf8")`] },
    async fill(container) {
      const refusal = (why: string): Error => new InputError(`--sidecar-image ${name}: ${why}`);
      const foreign = "it was not built by Dockerfile.tool for the daemon's architecture";
      const printed = await runToEnd(container).catch((error: unknown) => {
        throw refusal(`${foreign}, or could not be started: ${messageOf(error)}`);
      });
      const found = contentsSchema.safeParse(tryParseJson(printed));
      const why = found.success ? mismatch(found.data, wanted) : foreign;
      if (why) throw refusal(why);
    },
  };
}

const listVolumes = async (docker: Docker, filters: Record<string, string[]> = {}) =>
  volumesSchema.parse(await docker.listVolumes({ filters, ...timely() })).Volumes ?? [];

const volumesWith = async (docker: Docker, label: string): Promise<string[]> =>
  (await listVolumes(docker, { label: [label] })).map(({ Name }) => Name);

/**
 * Removes the volumes that this owner began to fill and did not finish, and anyone's that are long past finishing. No
 * one reaps for `check`, or for a runner that was killed before it had a lease. `nowMs` is by the daemon's clock.
 */
export async function removeUnfinishedVolumes(docker: Docker, owner: string, nowMs: number): Promise<void> {
  const own = await volumesWith(docker, `${OWNER_LABEL}=${owner}`);
  const all = await listVolumes(docker);
  const names = new Set(all.map(({ Name }) => Name));
  for (const { Name: name, CreatedAt = "" } of all) {
    // By its name, since the daemon gives no labels to one that it makes again for a container.
    if (!OUR_NAME.test(name) || names.has(name + READY)) continue;
    if (own.includes(name) || nowMs - Date.parse(CreatedAt) > ABANDONED_AFTER_MS)
      // One that lost its mark to a prune may be in another runner's use.
      await discard(docker, name);
  }
}

/** The container that fills a volume has its name. */
const discard = (docker: Docker, name: string): Promise<void> =>
  removeContainer(docker.getContainer(name))
    .then(() => docker.getVolume(name).remove(timely()))
    .catch(() => undefined);

/** Runs share a finished volume. Each fills one of its own, so that none reads what another is writing. */
export class SidecarVolume {
  private readonly looking = new SharedWork<string>();

  constructor(
    private readonly docker: Docker,
    private readonly source: SidecarSource,
    private readonly owner: string,
  ) {}

  /** Gives its name. It looks each time, since the daemon would put an empty volume in the place of a pruned one. */
  ensure(anyImage: string): Promise<string> {
    return this.looking.join(() => this.findOrFill(anyImage));
  }

  private async findOrFill(anyImage: string): Promise<string> {
    const { docker, source } = this;
    const names = await volumesWith(docker, `${CONTENT_LABEL}=${source.digest}`);
    const finished = names.sort().find((name) => names.includes(name + READY));
    if (finished) return finished;

    log.info("Copying the sidecar into a volume, which later runs use too");
    const name = `rollcage-sidecar-${source.digest.slice(0, 12)}-${randomId().slice(0, 8)}`;
    const Labels = { [CONTENT_LABEL]: source.digest, [OWNER_LABEL]: this.owner };
    const carrier = docker.getContainer(name);
    try {
      await docker.createVolume({ Name: name, Labels, ...timely() });
      const HostConfig = { Binds: [`${name}:${SIDECAR_FOLDER}`], NetworkMode: "none", CapDrop: ["ALL"] };
      await docker.createContainer({
        name,
        Image: anyImage,
        ...source.carrier,
        Labels,
        HostConfig,
        ...timely(UPLOAD_TIMEOUT_MS),
      });
      await source.fill(carrier);
      await removeContainer(carrier);
      await docker.createVolume({ Name: name + READY, Labels, ...timely() });
      return name;
    } catch (error) {
      await discard(docker, name);
      throw error;
    }
  }
}
