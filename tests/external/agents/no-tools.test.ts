import { expect, test } from "vitest";
import { cli, exported, prepareRun } from "../../support/cli.js";
import { TEMPLATE_WITHOUT_TOOLS } from "../../support/model.js";
import { BUG, FIX, isChosen } from "./support.js";

const fenced = (command) => `Next:\n\`\`\`bash\n${command}\n\`\`\``;
const tagged = (name, values) =>
  `<function=${name}>\n${Object.entries(values)
    .map(([key, value]) => `<parameter=${key}>${value}</parameter>\n`)
    .join("")}</function>`;

const REPLIES = {
  "mini-swe-agent": [fenced(FIX), fenced("echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT")],
  openhands: [tagged("terminal", { command: FIX, security_risk: "LOW" }), tagged("finish", { message: "Fixed." })],
};

test.each(Object.keys(REPLIES).filter(isChosen))(
  "%s offers no tools to a model that has none, and solves its task",
  async (name) => {
    const { args, engine, store } = await prepareRun([BUG], undefined, { template: TEMPLATE_WITHOUT_TOOLS });
    engine.script(...REPLIES[name]);
    const { HOME, ROLLCAGE_CACHE } = process.env;
    const { code, stderr } = await cli([...args, "--agent", name, "--max-turns", "4"], {
      env: { HOME, ROLLCAGE_CACHE },
    });
    expect(code, stderr).toBe(0);
    expect(await exported(store)).toMatchObject([{ outcome: "completed", reward: 1 }]);
  },
);
