import type Docker from "dockerode";
import { z } from "zod";
import { orAborted } from "../../../../common/async.js";
import { InputError, messageOf } from "../../../../common/errors.js";
import { type Image, Images, type ImagesOptions } from "../../images/images.js";
import { nameOf, sourceOf } from "../../images/source.js";
import { limitsFor } from "../../kind.js";
import { type Backend, CreationRefused, type RemoteSandbox } from "../../remote/backend.js";
import { type DockerOptions, startContainer } from "./container.js";
import { connectDaemon, type DaemonInfo, infoOf, removeContainersOf, unlessMissing } from "./daemon.js";
import { DaemonImages } from "./images.js";
import {
  fromImage,
  fromThisMachine,
  removeUnfinishedVolumes,
  type SidecarSource,
  SidecarVolume,
} from "./sidecar-volume.js";

/** Node's names for those that daemons spell otherwise. */
const ARCHITECTURES: Readonly<Record<string, string>> = {
  x86_64: "x64",
  amd64: "x64",
  aarch64: "arm64",
  ppc64le: "ppc64",
};

function notesOn(info: DaemonInfo): string[] {
  const enforced = { "--memory-mb": info.MemoryLimit, "--max-processes": info.PidsLimit, "--cpus": info.CpuCfsQuota };
  return Object.entries(enforced).flatMap(([flag, is]) =>
    is === false ? `the daemon says that it cannot enforce ${flag}` : [],
  );
}

async function checkNetwork(docker: Docker, name: string): Promise<void> {
  const found = ["host", "none"].includes(name)
    ? { Driver: name }
    : await docker.getNetwork(name).inspect().catch(unlessMissing);
  if (!found) throw new InputError(`--docker-network: the daemon has no network ${name}`);
  if (["host", "none", "null"].includes(z.object({ Driver: z.string() }).parse(found).Driver))
    throw new InputError(`--docker-network: ${name} cannot be switched on and off`);
}

export interface DockerBackendOptions extends DockerOptions {
  readonly images: ImagesOptions;
}

/** Containers of the Docker or Podman daemon at `DOCKER_HOST`. */
export async function dockerBackend(options: DockerBackendOptions): Promise<Backend> {
  const { sidecarImage, agent, owner } = options;
  const { docker, info } = await connectDaemon();
  if (options.network !== undefined) await checkNetwork(docker, options.network);
  const store = new DaemonImages(docker, options);
  const images = new Images(store, options.images);

  function checkArchitecture(): void {
    if (!sidecarImage && (ARCHITECTURES[info.Architecture] ?? info.Architecture) !== process.arch)
      throw new InputError(
        `the daemon runs on ${info.Architecture} and this Node on ${process.arch}, so --sidecar-image is needed`,
      );
  }

  // Not until it is needed, since `reap` has no use for it.
  let sidecar: SidecarVolume | undefined;
  function volumeFor(anyImage: string, cancel: AbortSignal): Promise<string> {
    async function fill(source: () => Promise<SidecarSource>): Promise<string> {
      const made = sidecar ?? new SidecarVolume(docker, await source(), owner);
      sidecar ??= made;
      return orAborted(sidecar.ensure(anyImage), cancel);
    }
    if (!sidecarImage) return fill(() => fromThisMachine(agent));
    return images.use(sidecarImage, ({ id }) => fill(() => fromImage(sidecarImage, id, agent)), cancel);
  }

  return {
    notes: notesOn(info),
    sharedDiskMb: options.diskMb,
    /** Only the sidecar, which all tasks need, and only if that takes no task's image to be pulled. */
    async prefetch([first], cancel) {
      checkArchitecture();
      const carrier = sidecarImage ?? (first && (await store.find(first))?.id);
      if (!carrier) return;
      await volumeFor(carrier, cancel).catch((error: unknown) => {
        cancel.throwIfAborted();
        throw new InputError(messageOf(error));
      });
    },
    async create(spec, cancel) {
      const source = sourceOf(spec);
      if (source === null) throw new CreationRefused("the task names no image, and there is no --image");
      async function start({ config }: Image, image: string): Promise<RemoteSandbox> {
        const volume = await volumeFor(image, cancel).catch((error: unknown) => {
          throw error instanceof InputError ? new CreationRefused(error.message) : error;
        });
        const sandbox = await startContainer(docker, spec, { image, volume }, limitsFor(options, spec.resources));
        return Object.assign(sandbox, { imageConfig: config });
      }
      return images.use(source, (image) => start(image, nameOf(source)), cancel);
    },
    async reap(whose) {
      const removed = await removeContainersOf(docker, whose);
      await removeUnfinishedVolumes(docker, whose, Date.parse((await infoOf(docker)).SystemTime));
      return removed;
    },
    close: () => images.close(),
  };
}
