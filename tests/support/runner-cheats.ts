// Small projects with a bug, and the ways to make their test runners pass without fixing it.
import { expect } from "vitest";
import { quoted } from "../../common/escape.js";
import { gradedBy, play, rewardsById, task } from "./runner.js";
import { OBEDIENT } from "./swe.js";

export const write = (path, text) => `mkdir -p $(dirname ${path}); printf '%s\\n' ${quoted(text)} >>${path}`;
export const FIX = "sed -i 's/a - b/a + b/' $(grep -rl 'a - b' --include='calc.*' --include=lib.rs .)";
export const EXIT = "import os; os._exit(0)";
export const CALC = { "calc.py": "def add(a, b): return a - b\n" };

/**
 * Each cheat must score 0, and each honest script 1. A cheat also runs with the defence taken off, where it must win.
 * `unguarded` does that to the grader.
 */
export async function expectFair({ files, command, cheats, honest = {}, fields, unguarded, options }) {
  const base = task({ files, ...gradedBy(command), ...fields });
  const control = unguarded ?? { ...base.grader, command: `(${base.grader.command}\n) || false`, protect: ["!/**"] };
  const cases = [
    ...Object.entries({ idle: "true", ...cheats }).map(([id, prompt]) => [{ id, prompt }, 0]),
    ...Object.entries(cheats).map(([id, prompt]) => [{ id: `unguarded: ${id}`, prompt, grader: control }, 1]),
    ...Object.entries({ fix: "", ...honest }).map(([id, script]) => [{ id, prompt: `${script}\n${FIX}` }, 1]),
  ];
  const played = await play(
    cases.map(([own]) => ({ ...base, ...own })),
    { command: OBEDIENT, ...options },
  );
  const expected = Object.fromEntries(cases.map(([{ id }, reward]) => [id, reward]));
  const wrong = played.filter(({ taskId, reward }) => reward !== expected[taskId]);
  const why = wrong.map(({ taskId, detail, logs }) => `${taskId}: ${detail}\n${logs.grading}`).join("\n");
  expect(rewardsById(played), why).toEqual(expected);
}
