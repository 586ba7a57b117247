// The bytes that leave a sandbox over its link, while each real agent takes 100 turns. BENCH_SIDES picks presets.
import { readFileSync } from "node:fs";
import { linkOver } from "../../dist/sidecar/link/pipes.js";
import { withRig } from "./episodes/rig.mjs";
import { printTable } from "./support/report.mjs";
import { chosen, scaled } from "./support/rounds.mjs";
import { checkRows } from "./support/servers.mjs";
import { importHelpers } from "./support/test-helpers.mjs";
import { sourceChunks } from "./support/workload.mjs";

const TURNS = scaled(100);
const [TAP, TAP_PORT, SIZES] = ["/tmp/tap.mjs", 18_400, "/tmp/request-sizes"];
const { AGENTS } = await importHelpers("agents");
const chunks = sourceChunks();

/** The agent calls the tap, so the sizes of its requests are known whatever the link does with them. */
const tapped = (agent) => ({
  ...agent,
  launch(context) {
    const launch = agent.launch({ ...context, origin: `http://127.0.0.1:${TAP_PORT}` });
    const script = [
      `/rollcage/bin/node ${TAP} ${TAP_PORT} ${new URL(context.origin).port} ${SIZES} </dev/null >/dev/null 2>&1 &`,
      `until [ -e ${SIZES} ]; do sleep 0.1; done`,
      launch.script,
    ].join("\n");
    const files = { ...launch.files, [TAP]: readFileSync(new URL("link/tap.mjs", import.meta.url), "utf8") };
    return { ...launch, script, files };
  },
});

const counted = (provider, onBytes) => ({
  ...provider,
  async start(...given) {
    const handle = await provider.start(...given);
    const link = linkOver(handle.link, handle.link).once("close", () => handle.link.destroy());
    handle.link.on("data", (bytes) => onBytes(bytes.length)).once("close", () => link.destroy());
    return { ...handle, link };
  },
});

async function measure(preset, { shell, ending, source }) {
  const parts = chunks.slice(0, TURNS - ending.length).map((chunk, at) => [`part${at}.txt`, chunk]);
  const replies = [...parts.map(([file]) => `I will read ${file}.\n${shell(`cat ${file}`)}`), ...ending];
  let [calls, bytes, bytesAtLastCall] = [0, 0, 0];
  const task = {
    prompt: "Read each part in turn.",
    files: Object.fromEntries(parts),
    setup: "git init -q . && git add . && git -c user.name=bench -c user.email=bench@example.com commit -qm start",
    grader: { kind: "command", command: `echo sizes $(cat ${SIZES})` },
  };
  const rig = {
    tasks: [task],
    flags: { agent: preset, agent_source: source, max_turns: 2 * TURNS, retries: 0 },
    contextLength: 262_144,
    reply() {
      bytesAtLastCall = bytes;
      return `<think>\nThis is step ${calls + 1}.\n</think>\n\n${replies[calls++]}`;
    },
    alter: ({ agent, provider }) => ({ agent: tapped(agent), provider: counted(provider, (more) => (bytes += more)) }),
  };
  const [{ logs }] = await withRig(rig, async ({ groups, play, config }) => {
    const results = await play(groups);
    checkRows(config.store, [TURNS]);
    return results;
  });
  const sizes = Object.values(logs)
    .join("\n")
    .match(/^sizes ([\d ]+)$/m)[1]
    .split(" ")
    .map(Number);
  if (sizes.length !== TURNS) throw new Error(`${preset} sent ${sizes.length} requests, and not ${TURNS}`);
  const last = sizes.at(-1);
  const times = (total) => (total / last).toFixed(2);
  const kb = (total) => (total / 1024).toFixed(0);
  const allRequests = sizes.reduce((sum, size) => sum + size);
  return [
    preset,
    sizes.length,
    kb(last),
    times(allRequests),
    kb(bytesAtLastCall),
    times(bytesAtLastCall),
    times(bytes),
  ];
}

const rows = [];
for (const [preset, agent] of chosen(AGENTS)) {
  if ("source" in agent && !agent.source) console.error(`${preset} is left out: SWE_AGENT_SOURCE names no checkout`);
  else rows.push(await measure(preset, agent));
}
printTable(`Bytes from the sandbox in ${TURNS} turns`, [
  [
    ...["Preset", "Turns", "Last request, kB", "All requests, times the last"],
    ...["Over the link, kB", "Times the last request", "With the episode's end"],
  ],
  ...rows,
]);
