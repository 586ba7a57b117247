// Writes a long training run through the stores' own classes. Its rewards fall at one version, as its calls go bad.

import { digestOf, randomId } from "../../../dist/common/digest.js";
import { SessionStore } from "../../../dist/gateway/store/store.js";
import { sessionSummary } from "../../../dist/gateway/store/summary.js";
import { Ledger } from "../../../dist/runner/ledger/ledger.js";

export const RUN = "0123456789ab";
const [GROUP_SIZE, VERSIONS, TURNS] = [8, 250, 3];
const [FALL, TASKS, CONTEXT_TOKENS, REPLY_TOKENS] = [180, 500, 120, 40];
const BATCH = 1000;
export const SAMPLING = { temperature: 1, top_p: 1, top_k: -1, max_tokens: null };

/** From 0 to 1, and the same in every run. */
const chance = (...seed) => Number.parseInt(digestOf(seed).slice(0, 8), 16) / 2 ** 32;

export function addTurn(store, session, index, version, contextTokens, parent = index ? index - 1 : null) {
  const [id, now] = [`${session}-${index}`, Date.now()];
  const toolCalls = [{ id, name: "bash", arguments: `{"command": "grep -n parse src/file${index}.py"}` }];
  const turn = {
    ...{ index, parent, branch: null, label: null, trainable: true, offeredTools: true },
    keys: { tools: "", templateArgs: "", opening: "", added: [], history: id, echo: id, request: id },
    contextIds: Uint32Array.from({ length: contextTokens }, (_, at) => (at * 7919) % 50_000),
    sampled: {
      ids: new Uint32Array(REPLY_TOKENS).fill(6400),
      logprobs: new Float64Array(REPLY_TOKENS).fill(-0.5),
      versions: [{ tokens: REPLY_TOKENS, version, resumes: version }],
    },
    promptLength: (index + 1) * contextTokens + index * REPLY_TOKENS,
    replyLength: REPLY_TOKENS,
    reply: { role: "assistant", id, content: "", reasoning: "parse", toolCalls, finishReason: "stop" },
    ...{ promptDigest: "", sampleDigest: "", delivery: index },
  };
  const messages = [{ role: index ? "tool" : "user", content: "def parse(text): ...\n".repeat(24) }];
  store.addTurn(session, turn, { messages }, 0, { startedAt: now + index * 4000, endedAt: now + index * 4000 + 3000 });
}

/** The episode `g0-0` has one row of more than `longRow` tokens. */
export function writeStore(folder, { episodes, longRow, model }) {
  const [store, ledger] = [new SessionStore(folder, "write"), new Ledger(folder, "write")];
  ledger.addRun(RUN, { name: "made-up", model, sampling: SAMPLING });
  function addEpisode(at) {
    const [group, version] = [Math.floor(at / GROUP_SIZE), Math.floor((at * VERSIONS) / episodes)];
    const [id, task] = [`g${group}-${at % GROUP_SIZE}`, { id: `task-${group % TASKS}` }];
    const key = ledger.begin({ id, runId: RUN, groupId: `g${group}`, task }, null);
    const metadata = { episode_id: id, attempt: 1 };
    const settings = {
      model,
      sampling: SAMPLING,
      call_rules: [],
      has_tokens: true,
      logprobs_mode: "unknown",
      metadata,
    };
    const session = store.createSession(randomId(), "", settings, null);
    for (let index = 0; index < TURNS; index++)
      addTurn(store, session.id, index, version, at ? CONTEXT_TOKENS : Math.ceil(longRow / TURNS));
    if (chance(at, "malformed") < (version < FALL ? 0.02 : 0.6))
      store.countWarning(session.id, { code: "malformed_tool_call", detail: "" });
    store.finalize(session.id);
    store.addSummary(session.id, sessionSummary(store, session, version));
    ledger.setSession(key, session.id);
    const isLost = chance(at, "lost") < 0.02;
    const isSolved = chance(at) < (version < FALL ? 0.3 + version / 400 : 0.1) * 2 * chance(task);
    const verdict = { outcome: isLost ? "sandbox_lost" : "completed", reward: isLost ? null : Number(isSolved) };
    const stageMs = { setup: 1500, agent: 10_000 + 8000 * chance(at, "time"), grading: 3000 };
    const rest = { detail: "", warnings: [], agentResult: null, logs: {}, session: { rows: 1 } };
    ledger.finish(key, { ...verdict, ...rest, rewardInfo: verdict, stageMs }, false);
  }
  for (let first = 0; first < episodes; first += BATCH)
    store.atomically(() => {
      for (let at = first; at < Math.min(first + BATCH, episodes); at++) addEpisode(at);
    });
  store.close();
  ledger.close();
}
