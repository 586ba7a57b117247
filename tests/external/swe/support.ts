// The image that build-image.sh makes, and runs of the built command in it. scripts/test-swe.sh starts Podman.
import { createReadStream, readFileSync } from "node:fs";
import { resolve } from "node:path";
import { text } from "node:stream/consumers";
import Docker from "dockerode";
import { expect } from "vitest";
import { cli, exported, prepareRun } from "../../support/cli.js";

const BUILT = resolve(".venv/swe-image");
const REPOSITORY = "localhost/flask";
export const built = (name) => readFileSync(`${BUILT}/${name}`, "utf8");

export const IMAGES = { local: `${BUILT}/root.tar`, docker: `${REPOSITORY}:latest` };
export const SANDBOXES = Object.keys(IMAGES);

export async function importImage() {
  const docker = new Docker();
  if ((await docker.listImages()).some(({ RepoTags }) => RepoTags?.includes(IMAGES.docker))) return;
  await text(await docker.importImage(createReadStream(IMAGES.local), { repo: REPOSITORY, tag: "latest" }));
}

export const NEW_TEST = "tests/test_config.py::test_get_namespace";
export const PASSING = built("passing.txt").trim().split("\n");
export const FIX = "sed -i 's/if not lowercase:/if lowercase:/' src/flask/config.py";

export const sweBenchRow = (image) => ({
  instance_id: "pallets__flask-1",
  repo: "pallets/flask",
  version: "3.0",
  base_commit: built("base.txt").trim(),
  image,
  problem_statement: "Config.get_namespace() has lowercase the wrong way round.",
  patch: built("fix.patch"),
  test_patch: built("test.patch"),
  FAIL_TO_PASS: JSON.stringify([NEW_TEST]),
  PASS_TO_PASS: JSON.stringify(PASSING.filter((name) => name !== NEW_TEST)),
});

export const rollcage = (args, sandbox) =>
  cli([...args, "--sandbox", sandbox], { env: { DOCKER_HOST: process.env.DOCKER_HOST, HOME: process.env.HOME } });

/** Runs each row once, and gives the episodes by their tasks' ids. */
export async function episodes(sandbox, rows, flags, policy) {
  const { args, store } = await prepareRun(rows, policy);
  const { code, stderr } = await rollcage([...args, "--concurrency", "2", "--retries", "0", ...flags], sandbox);
  expect(code, stderr).toBe(0);
  return Object.fromEntries((await exported(store)).map((episode) => [episode.task_id, episode]));
}

export const mapValues = (record, of) =>
  Object.fromEntries(Object.entries(record).map(([key, value]) => [key, of(value, key)]));
