import { createHash } from "node:crypto";
import { createWriteStream, existsSync } from "node:fs";
import { mkdir, rename, rm, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { pipeline } from "node:stream/promises";
import { EnvHttpProxyAgent, fetch } from "undici";
import { InputError, messageOf } from "../../common/errors.js";
import { cacheFolder } from "../../common/files.js";
import { readKey } from "../../common/secrets.js";

/** Reports a long job, such as a download. It is called with `done` equal to `total` at the end. */
export type Progress = (label: string, done: number, total: number) => void;

export interface FileSet {
  readonly name: string;
  readonly pattern: RegExp;
}

interface HubFile {
  readonly path: string;
  readonly size: number;
  readonly oid?: string | undefined;
  readonly lfs?: { readonly oid: string } | undefined;
}

/** Writes beside the target and renames, so that an interrupted job never leaves half a file under the real name. */
export async function writeWhole(target: string, chunks: AsyncIterable<Uint8Array>): Promise<void> {
  const partial = `${target}.${process.pid}.partial`;
  try {
    await pipeline(chunks, createWriteStream(partial));
    await rename(partial, target);
  } finally {
    await rm(partial, { force: true });
  }
}

async function* verified(
  body: AsyncIterable<Uint8Array>,
  file: HubFile,
  progress: Progress,
): AsyncGenerator<Uint8Array> {
  // Large files are listed by their SHA-256, and small ones by their git blob id.
  const hash = file.lfs ? createHash("sha256") : createHash("sha1").update(`blob ${file.size}\0`);
  let done = 0;
  for await (const chunk of body) {
    hash.update(chunk);
    done += chunk.length;
    if (file.lfs) progress(`Downloading ${file.path}`, done, file.size);
    yield chunk;
  }
  if (hash.digest("hex") !== (file.lfs?.oid ?? file.oid)) throw new Error(`${file.path} does not match its checksum`);
}

/** Fetches a set of a hub model's files once, and gives the folder that holds them. Later calls need no network. */
export async function fetchFromHub(
  repo: string,
  set: FileSet,
  progress: Progress,
  signal: AbortSignal,
): Promise<string> {
  const folder = join(cacheFolder(), "models", repo.replace("/", "--"));
  const marker = join(folder, `.${set.name}-complete`);
  if (existsSync(marker)) return folder;

  const hubUrl = (process.env.HF_ENDPOINT || "https://huggingface.co").replace(/\/+$/, "");
  const token = readKey("HF_TOKEN");
  const headers = token ? { authorization: `Bearer ${token}` } : {};
  const dispatcher = new EnvHttpProxyAgent();
  const get = async (url: string): ReturnType<typeof fetch> => {
    const response = await fetch(url, { headers, dispatcher, signal });
    if (!response.ok) throw new Error(`HTTP ${response.status}; check the name, and set HF_TOKEN for a private model`);
    return response;
  };
  try {
    const { listFiles } = await import("@huggingface/hub");
    for await (const file of listFiles({
      repo,
      hubUrl,
      recursive: true,
      fetch: get as unknown as typeof globalThis.fetch,
    })) {
      const target = join(folder, file.path);
      if (!set.pattern.test(file.path) || existsSync(target)) continue;
      await mkdir(dirname(target), { recursive: true });
      // The hub library's own download needs an ETag on range requests, which mirrors leave out.
      const { body } = await get(`${hubUrl}/${repo}/resolve/main/${file.path}`);
      if (!body) throw new Error(`${file.path} came with no body`);
      await writeWhole(target, verified(body, file, progress));
    }
    await mkdir(folder, { recursive: true });
    await writeFile(marker, "");
    return folder;
  } catch (error) {
    signal.throwIfAborted();
    throw new InputError(`--model: ${repo} is not a folder, and fetching it from the hub failed: ${messageOf(error)}`);
  } finally {
    await dispatcher.destroy();
  }
}
