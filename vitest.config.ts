import { defineConfig } from "vitest/config";

const project = (name: string, include: string[], testTimeout: number, exclude: string[] = []) => ({
  test: { name, include, exclude, testTimeout, hookTimeout: testTimeout },
});

/** Each has a project, and a command, of its own. */
const SLOW = "tests/integration/{operations,updates,chaos}/**";

export default defineConfig({
  test: {
    maxWorkers: 2,
    projects: [
      project("unit", ["tests/unit/**/*.test.ts"], 30_000),
      project("integration", ["tests/integration/**/*.test.ts"], 90_000, [SLOW]),
      project("operations", ["tests/integration/operations/*.test.ts"], 180_000),
      project("updates", ["tests/integration/updates/**/*.test.ts"], 900_000),
      project("sandboxes", ["tests/external/sandboxes/**/*.test.ts"], 300_000),
      project("cluster", ["tests/external/cluster/*.test.ts"], 1_200_000),
      project("agents", ["tests/external/agents/*.test.ts"], 1_200_000),
      project("replay", ["tests/external/agents/replay/*.test.ts"], 1_200_000),
      project("frameworks", ["tests/external/frameworks/*.test.ts"], 300_000),
      project("families", ["tests/external/families/**/*.test.ts"], 300_000),
      project("patience", ["tests/external/patience/**/*.test.ts"], 3_600_000),
      project("embedded", ["tests/external/embedded/**/*.test.ts"], 900_000),
      project("engines", ["tests/external/engines/**/*.test.ts"], 1_200_000),
      project("moe", ["tests/external/moe/*.test.ts"], 1_800_000),
      project("images", ["tests/external/images/*.test.ts"], 1_800_000),
      project("viewer", ["tests/external/viewer/*.test.ts"], 300_000),
      project("package", ["tests/external/package/*.test.ts"], 1_800_000),
      project("guide", ["tests/external/guide/*.test.ts"], 1_800_000),
      project("chaos", ["tests/integration/chaos/**/*.test.ts"], 1_800_000),
      project("swe", ["tests/external/swe/**/*.test.ts"], 900_000),
      project("recipes", ["tests/external/recipes/*.test.ts"], 900_000),
      project("environments", ["tests/external/environments/**/*.test.ts"], 900_000),
      project("gsm8k", ["tests/external/gsm8k/**/*.test.ts"], 3_600_000),
      project("maths", ["tests/external/maths/*.test.ts"], 1_800_000),
      project("humanevalfix", ["tests/external/humanevalfix/**/*.test.ts"], 1_800_000),
    ],
  },
});
