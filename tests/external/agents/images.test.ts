import { expect, test } from "vitest";
import { auditRows } from "../../../gateway/tree/audit.js";
import { buildAgent } from "../../../src/app/agent.js";
import { textOf, toolCall, VOCAB_SIZE } from "../../support/model.js";
import { never, playOne, task } from "../../support/runner.js";
import { png, startSeeing, textPart } from "../../support/seeing.js";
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

// The engine gives an image as many ids as it is wide. That tells them apart, even where an agent encodes one anew.
const [first, second, onDisk, photo] = [64, 72, 80, 96].map((side) => png(side, side));
const asFile = (bytes) => ({ base64: bytes.toString("base64") });

async function play(name, calls, fields, options) {
  const { agent, needs } = await buildAgent({ agent: name }, never);
  const gateway = await startSeeing();
  const replies = [...calls, AGENTS[name].shell("touch done"), ...AGENTS[name].ending];
  gateway.client.replies.push(...replies);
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
  expect(
    rows.map(({ kind, num_turns }) => [kind, num_turns]),
    why,
  ).toEqual([["main", replies.length]]);
  const [{ prompt_ids, response_ids, images = [] }] = rows;
  const text = textOf([...prompt_ids, ...response_ids].filter((id) => id < VOCAB_SIZE));
  const widths = (spans) => spans.map(({ start, end }) => end - start);
  return { text, widths: widths(images), inPrompt: widths(images.filter(({ end }) => end <= prompt_ids.length)) };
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
  expect(widths).toEqual([80, 96]);
});

test.for(["claude-code", "codex", "opencode", "gemini-cli", "qwen-code", "mini-swe-agent"].filter(isChosen))(
  "%s has a task's images in its first prompt, in order",
  async (name) => {
    const prompt = [textPart("Compare"), first.part, textPart("with"), second.part, textPart(` ${PROMPT}`)];
    const { text, widths, inPrompt } = await play(name, [], { prompt });
    expect([inPrompt, widths]).toEqual([[64, 72], inPrompt]);
    expect(text).toContain(PROMPT);
  },
);
