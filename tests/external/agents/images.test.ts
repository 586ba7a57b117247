import { expect, test } from "vitest";
import { imageHeader } from "../../../common/images.js";
import { auditRows } from "../../../gateway/tree/audit.js";
import { buildAgent } from "../../../src/app/agent.js";
import { toolCall } from "../../support/model.js";
import { never, playOne, replies, task } from "../../support/runner.js";
import { picture, textPart } from "../../support/seeing.js";
import { startSeeingScript } from "../../support/seeing-script.js";
import { AGENTS, isChosen, PROMPT } from "./support.js";

/** How the policy has each agent read an image. */
const READS = {
  "claude-code": (file_path) => toolCall("Read", { file_path }),
  codex: (path) => toolCall("view_image", { path }),
  opencode: (filePath) => toolCall("read", { filePath }),
  "gemini-cli": (file_path) => toolCall("read_file", { file_path }),
  "qwen-code": (file_path) => toolCall("read_file", { file_path }),
  openhands: (path) => toolCall("file_editor", { command: "view", path, security_risk: "LOW" }),
};
const HOST_TOOL = {
  "claude-code": "mcp__host__camera",
  codex: "mcp__host__camera",
  opencode: "host_camera",
  "gemini-cli": "mcp_host_camera",
  "qwen-code": "mcp__host__camera",
  openhands: "camera",
};

const [first, second, onDisk, photo] = [64, 72, 80, 96].map((side) => picture(side, side));
const asFile = (bytes) => ({ base64: bytes.toString("base64") });

async function play(name, calls, fields, { double, ...options } = {}) {
  const { agent, needs } = await buildAgent({ agent: name }, never);
  const script = [...calls, AGENTS[name].shell("touch done"), ...AGENTS[name].ending];
  const gateway = await startSeeingScript(replies(...script), { double });
  const played = await playOne(task(fields), {
    agent,
    gateway,
    seesImages: true,
    announcedContext: 300_000,
    sandbox: { agent: needs, memoryMb: 4096, diskMb: 1024, maxProcesses: 512 },
    agent_timeout: 240,
    ...options,
  });
  const { trajectories: rows, session_id } = played.session;
  const why = `${played.detail}\n${rows.map((row) => row.branch_detail)}\n${played.logs.agent?.slice(-3000)}`;
  expect([played.outcome, played.reward], why).toEqual(["completed", 1]);
  expect(auditRows(rows, gateway.store.turns(session_id)).problems).toEqual([]);
  if (!double) expect(rows, why).toMatchObject([{ kind: "main", num_turns: script.length }]);
  const text = gateway.shownTexts(played.session).join("");
  const widths = (part) => part.match(/<(64|72|80|96)>/g) ?? [];
  return { text, widths: widths(text), inPrompt: widths(text.split("<|im_start|>assistant")[0]) };
}

test.for(Object.keys(READS).filter(isChosen))("%s shows a file and a host tool's image, in one row", async (name) => {
  const camera = {
    name: "camera",
    description: "Takes a photo.",
    parameters: { type: "object", properties: {} },
    call: async () => ({ mediaType: "image/png", bytes: photo.bytes }),
  };
  const calls = [
    READS[name]("/workspace/plot.png"),
    toolCall(HOST_TOOL[name], name === "openhands" ? { security_risk: "LOW" } : {}),
  ];
  const files = { "plot.png": asFile(onDisk.bytes) };
  const { widths } = await play(name, calls, { files }, { toolbox: { host: [camera] } });
  expect(widths).toEqual(["<80>", "<96>"]);
});

test.for(["claude-code", "codex", "opencode", "gemini-cli", "qwen-code", "mini-swe-agent"].filter(isChosen))(
  "%s has a task's images in its first prompt, in order",
  async (name) => {
    const prompt = [textPart("Compare"), first.part, textPart("with"), second.part, textPart(` ${PROMPT}`)];
    const { text, widths, inPrompt } = await play(name, [], { prompt });
    expect([inPrompt, widths]).toEqual([["<64>", "<72>"], inPrompt]);
    expect(text).toContain(PROMPT);
  },
);

// It words its note anew in the next call, which starts another row.
test.for(["claude-code"].filter(isChosen))("%s goes on without an image that the engine cannot read", async (name) => {
  const double = { refusesImage: (bytes) => imageHeader(bytes).width === 80 };
  const files = { "plot.png": asFile(onDisk.bytes) };
  const { widths } = await play(name, [READS[name]("/workspace/plot.png")], { files }, { double });
  expect(widths).toEqual([]);
});
