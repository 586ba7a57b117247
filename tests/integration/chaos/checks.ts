// Each check gives its problems. None shares code with what it checks.
import { readdirSync, readlinkSync } from "node:fs";
import { join } from "node:path";
import { findCgroupParents } from "../../../runner/sandbox/kinds/local/cgroup.js";
import { cli, commandLine, descendants } from "../../support/cli.js";
import { END, textOf } from "../../support/model.js";
import { storeFlags } from "../../support/stores.js";
import { N } from "./trainer.js";

const rowsOf = (episodes) => episodes.flatMap(({ trajectories }) => trajectories);
const trainedAt = (row) => row.response_mask.flatMap((bit, at) => (bit ? at : []));
const repliesIn = (ids) =>
  textOf(ids)
    .split(textOf([END]))
    .slice(0, -1);

const trainedReplies = (rows) => rows.flatMap((row) => repliesIn(trainedAt(row).map((at) => row.response_ids[at])));
export const trainedLogprobs = (episodes) =>
  rowsOf(episodes).flatMap((row) => trainedAt(row).map((at) => row.response_logprobs[at]));

/** Every reply that an agent got is in a store, and a rewarded episode trains all of its agent's replies and no other. */
export function lostTurns(receipts, { turns, attempts }, episodes) {
  const stored = new Set(turns.flatMap(({ ids }) => repliesIn(ids)));
  const missing = receipts.filter(({ reply }) => !stored.has(reply)).map(({ reply }) => `no store has "${reply}"`);
  const rewarded = episodes.filter(({ reward }) => reward !== null);
  const untrained = rewarded.flatMap(({ episode_id: id, session_id, trajectories: rows }) => {
    const agent = attempts.get(session_id)?.result?.agent;
    const got = receipts.filter((each) => each.agent === agent).map(({ reply }) => reply);
    const trained = trainedReplies(rows);
    return got.length > 0 && `${got.sort()}` === `${trained.sort()}` ? [] : `${id} got ${got}, and trains ${trained}`;
  });
  return [...missing, ...untrained];
}

/** The file that the agent left has each trained reply once and in order. */
export const wrongWork = ({ attempts }, episodes) =>
  episodes.flatMap(({ episode_id: id, session_id, reward, trajectories: rows }) => {
    if (reward === null) return [];
    const { result } = attempts.get(session_id);
    const trained = `${trainedReplies(rows).join("\n")}\n`;
    return result?.notes === trained ? [] : `${id} trains ${trained}, but left ${result?.notes}`;
  });

export function trainedTwice(episodes) {
  const logprobs = trainedLogprobs(episodes);
  const repeats = logprobs.length - new Set(logprobs).size;
  return repeats > 0 ? [`${repeats} tokens are trained twice`] : [];
}

/** Each token of a rewarded episode follows what the engine was sent, and bears the version that really sampled it. */
export function wrongTokens(episodes, tokens) {
  return episodes.flatMap(({ episode_id: id, reward, trajectories }) =>
    (reward === null ? [] : trajectories).flatMap((row) => {
      const problemAt = (at) => {
        const token = tokens.get(row.response_logprobs[at]);
        const seen = [...row.prompt_ids, ...row.response_ids.slice(0, at + 1)];
        if (`${seen}` !== `${token?.prompt},${token?.ids.slice(0, token.at + 1)}`) return `${id} is not exact at ${at}`;
        const label = row.version_spans.find(({ start, end }) => start <= at && at < end)?.version;
        return label === token.version ? [] : `${id} has the version ${label} at ${at}, and not ${token.version}`;
      };
      return trainedAt(row).flatMap(problemAt).slice(0, 1);
    }),
  );
}

/** No episode is said to be younger than the engine shows it to be, nor trains more or less than its budget. */
export function brokenBounds(groups, tokens) {
  const versionsIn = (episodes) => trainedLogprobs(episodes).map((logprob) => tokens.get(logprob).version);
  return groups.flatMap(({ episodes, metadata }) =>
    episodes.flatMap((episode) => {
      const [{ episode_id: id, staleness }, versions] = [episode, versionsIn([episode])];
      if (versions.length === 0) return [];
      if (versions.length !== metadata.tokens) return `${id} trains ${versions.length} of ${metadata.tokens} tokens`;
      const age = Math.max(...versionsIn(episodes)) - Math.min(...versions);
      const isTrue = staleness !== null && age <= staleness;
      return isTrue ? [] : `${id} is at least ${age} updates old, and has the staleness ${staleness}`;
    }),
  );
}

export const unfairRewards = (episodes) =>
  episodes.flatMap(({ episode_id: id, outcome, reward }) =>
    (reward ?? 1) === 1 ? [] : `${id}: ${outcome}, ${reward}`,
  );

export async function auditProblems(stores) {
  const { code, stdout, stderr } = await cli(["audit", ...storeFlags(...stores)]);
  return code === 0 && stderr === "" ? [] : [stdout + stderr];
}

/** All the processes of this PID namespace are the test's. */
export const sandboxProcesses = () =>
  descendants(1)
    .map(commandLine)
    .filter((line) => /^\S*bwrap |^\/rollcage\//.test(line));

export async function sandboxFolders() {
  const { version: _, ...cgroups } = (await findCgroupParents()) ?? {};
  const mark = `rollcage-${readlinkSync("/proc/self/ns/pid").replace(/\D/g, "")}-`;
  return ["/tmp", ...Object.values(cgroups)].flatMap((parent) =>
    readdirSync(parent).flatMap((name) => (name.startsWith(mark) ? join(parent, name) : [])),
  );
}

/** The trainer's count of what it submitted, against the store's account of what became of it. */
export function accounts({ submitted, delivered }, states, exported) {
  const inState = (wanted) => new Set(states.filter(({ state }) => state === wanted).map(({ id }) => id));
  const acknowledged = inState("acknowledged");
  const ended = exported.filter(({ group_id }) => acknowledged.has(group_id));
  const totals = {
    submitted: N * submitted.length,
    rewarded: ended.filter(({ reward }) => reward !== null).length,
    null: ended.filter(({ reward }) => reward === null).length,
    cancelled: N * inState("cancelled").size,
  };
  const keyOf = ({ episode_id, attempt, reward }) => `${episode_id}, attempt ${attempt}, reward ${reward}`;
  const received = new Set(delivered.flatMap(({ episodes }) => episodes.map(keyOf)));
  const problems = ended.flatMap((each) => (received.has(keyOf(each)) ? [] : `the trainer never got ${keyOf(each)}`));
  problems.push(...delivered.flatMap(({ id, error }) => (error === null ? [] : `${id} came with no rows: ${error}`)));
  if (totals.submitted !== totals.rewarded + totals.null + totals.cancelled) problems.push(JSON.stringify(totals));
  return { totals, problems };
}
