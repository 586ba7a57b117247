import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { buildIdOf } from "../../../runner/agents/build.js";
import { bundledPresets, loadPreset } from "../../../runner/agents/load-preset.js";
import { findLocks, LOCKS_FOLDER, lockPaths } from "../../../runner/agents/locks.js";
import { installFor } from "../../../runner/agents/preset.js";
import { presetAgent } from "../../../runner/agents/preset-agent.js";
import { scratch } from "../../support/scratch.js";

/** What stored runs hold. A preset that changes its digest starts a new run for all who use it. */
const STORED_DIGESTS = {
  "mini-swe-agent": "bccd6c3836154916ea42c3bca2ef694c",
  "claude-code": "ff0adcd0381341fbb7ffae853b6a72e9",
  codex: "b99d1965b2523a04a69a7d26b8c538bf",
  opencode: "4ae17d4859242d1175b9dd7eb2768161",
  "gemini-cli": "b767dd49e7294fb0e4fb2669e95a81c4",
  "qwen-code": "ff2204da11c9377d184979d172a69518",
  openhands: "2b04f8d4501819d4d55b7e125730da1c",
};

test.for(Object.entries(STORED_DIGESTS))("runs of %s stay resumable", async ([name, digest], { skip }) => {
  skip(process.arch !== "x64", "the digests are those of x64");
  const preset = await loadPreset(name);
  const id = await buildIdOf(installFor(preset, "x64"), undefined);
  expect(presetAgent(preset, id).identity).toEqual({ preset: name, version: preset.version, digest });
});

const presets = await Promise.all(bundledPresets().map(loadPreset));
const paths = new Set(
  presets.flatMap((preset) =>
    ["x64", "arm64"].flatMap((arch) => Object.values(lockPaths(installFor(preset, arch), arch))),
  ),
);

test("each part of each preset has a lock, but for Node on arm64, and no lock is left over", () => {
  const locked = [...paths].filter(existsSync);
  expect([...paths].filter((path) => !locked.includes(path) && !/nodejs-\d+-arm64/.test(path))).toEqual([]);
  expect(
    readdirSync(LOCKS_FOLDER)
      .map((name) => join(LOCKS_FOLDER, name))
      .sort(),
  ).toEqual(locked.map((path) => dirname(path)).sort());
});

test("a lock has a hash for each package, and no address", () => {
  for (const path of [...paths].filter(existsSync)) {
    const text = readFileSync(path, "utf8");
    const entries = path.endsWith(".json")
      ? Object.entries(JSON.parse(text).packages).flatMap(([name, each]) => (name ? `${name} ${each.integrity}` : []))
      : text.replaceAll("\\\n", "").trim().split("\n");
    expect(entries.filter((entry) => !/sha512-\S{88}|sha256[:=]\w{64}/.test(entry))).toEqual([]);
    expect(text).not.toContain("://");
  }
});

test("a preset that extends ours keeps the locks of the parts that it leaves alone", async () => {
  const locked = async (text) => {
    const preset = await loadPreset(join(scratch({ "p.yaml": `extends: mini-swe-agent\n${text}` }), "p.yaml"));
    return Object.keys(findLocks(installFor(preset, process.arch)));
  };
  expect(await locked("env: {A: b}\ninstall: {script: 'true'}")).toEqual(["conda", "pip"]);
  expect(await locked("version: 2.4.5")).toEqual(["conda"]);
  expect(await locked("install: {pip: [mini-swe-agent, rich]}")).toEqual(["conda"]);
  expect(await locked("install: {python: 3.14}")).toEqual([]);
});
