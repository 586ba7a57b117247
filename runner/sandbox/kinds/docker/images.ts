import { createInterface } from "node:readline";
import type Docker from "dockerode";
import { z } from "zod";
import { Silence } from "../../../../common/async.js";
import { messageOf } from "../../../../common/errors.js";
import { tryParseJson } from "../../../../common/json.js";
import { log } from "../../../../common/log.js";
import { timely, unlessMissing } from "./daemon.js";

const PROGRESS_EVERY_MS = 5000;
const SILENCE_MS = 600_000;

const eventSchema = z.object({
  id: z.string().optional(),
  status: z.string().optional(),
  error: z.string().optional(),
  progressDetail: z.object({ current: z.number().optional(), total: z.number().optional() }).nullish(),
});

/** The image's id, if the daemon has it. */
async function find(docker: Docker, image: string): Promise<string | undefined> {
  const found = await docker
    .getImage(image)
    .inspect(timely() as Docker.ImageInspectOptions)
    .catch(unlessMissing);
  return found && z.object({ Id: z.string() }).parse(found).Id;
}

async function pull(docker: Docker, image: string, closed: AbortSignal): Promise<void> {
  const silence = new Silence(SILENCE_MS, () => new Error("the pull made no progress"), closed);
  const layers = new Map<string, { current: number; total: number }>();
  const megabytes = (key: "current" | "total"): number =>
    Math.round([...layers.values()].reduce((sum, layer) => sum + layer[key], 0) / 1e6);
  const progress = setInterval(
    () => log.info(`Pulling ${image}${layers.size > 0 ? `: ${megabytes("current")} of ${megabytes("total")} MB` : ""}`),
    PROGRESS_EVERY_MS,
  );
  try {
    for await (const line of createInterface(await docker.pull(image, { abortSignal: silence.signal }))) {
      silence.heard();
      const { id = "", status, error, progressDetail } = eventSchema.parse(tryParseJson(line) ?? {});
      if (error) throw new Error(error);
      const { current = 0, total } = progressDetail ?? {};
      const layer = layers.get(id);
      if (status === "Downloading" && total) layers.set(id, { current, total });
      if (status === "Download complete" && layer) layer.current = layer.total;
    }
  } finally {
    silence.end();
    clearInterval(progress);
  }
}

export class Images {
  private readonly underWay = new Map<string, Promise<string>>();

  constructor(
    private readonly docker: Docker,
    private readonly closed: AbortSignal,
  ) {}

  /** Gives the image's id, and pulls it only if the daemon lacks it. `place` is for the progress line. */
  ensure(image: string, place = ""): Promise<string> {
    const ready = this.underWay.get(image) ?? this.fetch(image, place).finally(() => this.underWay.delete(image));
    this.underWay.set(image, ready);
    return ready;
  }

  private async fetch(image: string, place: string): Promise<string> {
    try {
      const present = await find(this.docker, image);
      if (present) return present;
      log.info(`Pulling ${image}${place}`);
      await pull(this.docker, image, this.closed);
      const pulled = await find(this.docker, image);
      if (!pulled) throw new Error("the pull ended early");
      return pulled;
    } catch (error) {
      throw new Error(`cannot get the image ${image}: ${messageOf(error)}`);
    }
  }
}
