import { readdirSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { findProgram } from "../../../common/files.js";
import { scratch } from "../../support/scratch.js";
import { AGENTS, chosen, FIX, INTERPRETERS, inOrder, playAgent } from "./support.js";

test.for(chosen.filter((name) => ["mini-swe-agent", "gemini-cli"].includes(name)))(
  "with no conda tool, %s runs on a copy of the host's runtime",
  async (name) => {
    const [folder, cache] = [scratch(), scratch()];
    for (const program of ["node", "npm", "bash", "sh", "chmod", "ldd", "bwrap"])
      symlinkSync(findProgram(program), join(folder, program));
    vi.stubEnv("PATH", folder).stubEnv("ROLLCAGE_CACHE", cache);
    onTestFinished(() => void vi.unstubAllEnvs());

    const { shell, ending } = AGENTS[name];
    const played = await playAgent(name, inOrder([shell(FIX), ...ending]), { hidden: INTERPRETERS });
    expect([played.outcome, played.reward], played.why).toEqual(["completed", 1]);
    const [built] = readdirSync(join(cache, "agents"));
    expect(readdirSync(join(cache, "agents", built, "runtime"))).not.toContain("conda-meta");
  },
);
