import { expect, test } from "vitest";
import { loadPreset } from "../../../runner/agents/load-preset.js";
import { toolCall } from "../../support/model.js";
import { scratch } from "../../support/scratch.js";
import { DELEGATIONS, delegating, filler, JOB, WINDOWS } from "./policies.js";
import { AGENTS, among, BUG, FIX, inOrder, isChosen, playAgent, thinking, upTo } from "./support.js";

const only = (name) => [name].filter(isChosen);
const kinds = ({ chains }) => chains.map(([kind]) => kind);

function expectAllTrainedOnce(played) {
  expect([played.outcome, played.reward], played.why).toEqual(["completed", 1]);
  expect([played.trained, played.session.excluded]).toEqual([upTo(played.engineCalls.length), []]);
}

test.for(among(DELEGATIONS))("%s's sub-agent gets a row of its own", async ([name, delegation]) => {
  const played = await playAgent(name, delegating(name));

  expect(played.chains, played.why).toEqual([
    ["subagent", name === "codex" ? "tools_changed" : "new_conversation", 2],
    ["main", null, 2 + delegation.length],
  ]);
  expectAllTrainedOnce(played);
});

test.for(only("claude-code"))(
  "fault 26: Claude Code compacts after an overflow, and the main row goes on",
  async () => {
    // It is told of a far larger window, so only our error can make it compact.
    const played = await playAgent("claude-code", filler(AGENTS["claude-code"], 9000), {
      contextLength: 70_000,
      announcedContext: 1_000_000,
    });
    expect(played.warnings).toContainEqual(expect.objectContaining({ code: "context_length_exceeded" }));
    expect(
      played.chains.map(([kind, reason]) => [kind, reason]),
      played.why,
    ).toEqual([
      ["branch", null],
      ["compaction", "reply_dropped"],
      ["main", "compacted"],
    ]);
    expect(played.prompts.at(-1)).toContain("Note 77ab");
    expectAllTrainedOnce(played);
  },
);

test.for(among(WINDOWS))(
  "fault 27: %s compacts to fit the real window, and the summary is labelled",
  async ([name, contextLength]) => {
    const played = await playAgent(name, filler(AGENTS[name], 7000), { contextLength });
    expect([...new Set(kinds(played))], played.why).toEqual(["branch", "compaction", "main"]);
    expect(
      played.rows.map((row) => row.branch_reason),
      played.why,
    ).toContain("compacted");
    expect(played.rows.at(-1).response_logprobs.at(-1)).toBe(played.engineCalls.at(-1).logprobs.at(-1));
    // OpenHands has no tokenizer for the policy, so it waits for our error.
    expect(played.warnings.some(({ code }) => code === "context_length_exceeded")).toBe(name === "openhands");
    expectAllTrainedOnce(played);
  },
);

test.for(only("mini-swe-agent"))("the reply that mini-swe-agent drops gets a row of its own", async () => {
  const { shell, ending } = AGENTS["mini-swe-agent"];
  const played = await playAgent("mini-swe-agent", inOrder([shell("ls"), "No call here.", shell(FIX), ...ending]));
  expect(played.chains, played.why).toEqual([
    ["branch", null, 2],
    ["main", "reply_dropped", 3],
  ]);
  expectAllTrainedOnce(played);
});

test.for(among({ "mini-swe-agent": 20_000, "gemini-cli": 80_000 }))(
  "fault 26: %s, which cannot compact, stops at the first overflow",
  async ([name, contextLength]) => {
    const played = await playAgent(name, filler(AGENTS[name], 7000), { contextLength });
    expect([played.outcome, played.reward], played.why).toEqual(["budget_exhausted", 1]);
    expect(played.warnings).toContainEqual({ code: "context_length_exceeded", detail: "a call was refused", count: 1 });
  },
);

test.for(only("opencode"))("fault 11: OpenCode's title call, once it is turned on, is left out", async () => {
  const { command } = await loadPreset("opencode");
  const folder = scratch({
    "titled.yaml": JSON.stringify({ extends: "opencode", command: command.replace("--title episode", "") }),
  });
  const main = inOrder([AGENTS.opencode.shell(FIX), "Done."]);
  const policy = (prompt) => (prompt.includes("Tools:\n") ? main(prompt) : "A title");
  const played = await playAgent("opencode", policy, { preset: `${folder}/titled.yaml` });
  expect(played.chains, played.why).toEqual([["main", null, 2]]);
  expect(played.session.excluded).toEqual([{ reason: "auxiliary", tokens: 8 }]);
});

test.for(only("gemini-cli"))("when Gemini CLI shortens old results, the new row says where", async () => {
  const { shell, ending } = AGENTS["gemini-cli"];
  const prints = upTo(22).map((step) =>
    shell(`seq ${step + 1}00000 999999999 | paste -d' ' ${"- ".repeat(12)} | head -c 16000`),
  );
  const played = await playAgent("gemini-cli", inOrder([shell(FIX), ...prints, ...ending]), {
    contextLength: 1_000_000,
  });
  expect(played.rows.at(-1)).toMatchObject({
    branch_reason: "history_edited",
    branch_detail: expect.stringMatching(/\(tool\): .* became /),
  });
  expectAllTrainedOnce(played);
});

test.for(only("qwen-code"))("Qwen Code's fork is a sub-agent", async (name) => {
  const { shell } = AGENTS[name];
  const main = inOrder([
    shell(FIX),
    toolCall("agent", { description: "Count", prompt: JOB, subagent_type: "fork" }),
    shell("sleep 5 && true"),
    "Done.",
    "Done.",
  ]);
  const fork = inOrder([shell("wc -l add.sh"), "One line."]);
  const played = await playAgent(name, (prompt) =>
    (prompt.includes('"function": {"name": "agent"') ? main : fork)(prompt),
  );
  expect(played.chains, played.why).toMatchObject([
    ["subagent", "tools_changed", 2],
    ["main", null, expect.any(Number)],
  ]);
});

test.for(["claude-code", "codex", "mini-swe-agent", "opencode"].filter(isChosen))(
  "%s is scored after an engine failure that it gets over",
  async (name) => {
    const { shell, ending } = AGENTS[name];
    const broken = { text: thinking(0, "Half a reply"), tamper: (events) => events.splice(-5) };
    const played = await playAgent(name, inOrder([shell("ls"), broken, shell(FIX), ...ending]));
    expect([played.outcome, played.reward, played.session.faults], played.why).toMatchObject([
      "completed",
      1,
      [{ recovered: true }],
    ]);
    expect(played.trained).toEqual([0, 2, 3]);
  },
);

test.for(only("swe-agent"))(
  "SWE-agent submits with no git repository, and an overflow is not a completion",
  async (name, { skip }) => {
    const { shell, ending, source } = AGENTS[name];
    skip(!source, "SWE_AGENT_SOURCE does not name a checkout");
    const played = await playAgent(name, inOrder([shell(FIX), ...ending]), { task: { ...BUG, setup: null } });
    expect([played.outcome, played.reward, played.chains], played.why).toEqual(["completed", 1, [["main", null, 3]]]);
    expect((await playAgent(name, filler(AGENTS[name], 7000), { contextLength: 20_000 })).outcome).toBe(
      "budget_exhausted",
    );
  },
);
