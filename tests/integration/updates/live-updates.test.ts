import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { cli, eventually, startServe } from "../../support/cli.js";
import { bash, textOf, writeModel } from "../../support/model.js";
import { rolloutClient } from "../../support/rollouts.js";
import { gradedBy, replies, task } from "../../support/runner.js";
import { scratch } from "../../support/scratch.js";
import { startServer, trueLogprob } from "../../support/servers.js";

const [GROUPS, N, UPDATES] = [50, 4, 20];
const TEXT = "every token of this command must arrive";
const REPLIES = [bash(`echo ${TEXT} > done`), "That took one command, and the file is there."];

test("twenty weight updates during 200 live episodes cause no agent error and no lost token", async () => {
  // The weights lower each logprob by their version, so a token shows which of them really sampled it.
  let weights = 0;
  const generating = new Set();
  const engine = await startServer("vllm", {
    policy: replies(...REPLIES),
    tamper: (events) => Object.assign(engine.calls.at(-1), { events }),
    async before(call, at) {
      await sleep(3);
      const logprobs = call.events[at].choices[0]?.logprobs.token_logprobs;
      if (logprobs) logprobs[0] -= weights;
      if (at === 5) generating.add(call);
      if (at === call.tokens.length - 20) generating.delete(call);
    },
  });
  const store = scratch();
  const flags = ["--agent", "builtin", "--retries", "0", "--concurrency", "16", "--store", store];
  const server = await startServe([...flags, "--model", writeModel(), "--engine", engine.url]);
  const { submit, receive, acknowledge, pause, resume } = rolloutClient(server.url);
  await resume(weights);
  const checked = task(gradedBy(`test "$(cat done)" = "${TEXT}"`));
  for (let at = 0; at < GROUPS; at++) await submit(`g${at}`, { task_id: null, task: checked, n: N });

  const episodes = [];
  while (episodes.length < GROUPS * N) {
    const [group] = (await receive({ limit: 1 })).groups;
    episodes.push(...group.episodes);
    await acknowledge(group.id);
    if (weights === UPDATES || episodes.length % (2 * N) > 0) continue;
    generating.clear();
    await eventually(() => expect(generating.size).toBeGreaterThan(0));
    await pause();
    weights++;
    await sleep(50);
    await resume(weights);
  }

  let interrupted = 0;
  for (const episode of episodes) {
    expect(episode).toMatchObject({ outcome: "completed", reward: 1, attempt: 1, excluded: [], trajectories: [{}] });
    const [{ prompt_ids: prompt, response_ids: ids, response_mask: mask, ...row }] = episode.trajectories;
    expect(textOf(ids.filter((_, at) => mask[at]))).toBe(REPLIES.map((reply) => `${reply}<|im_end|>`).join(""));
    const expected = ids.map(() => 0);
    for (const { start, end, version } of row.version_spans) {
      expect(version).not.toBeNull();
      for (let at = start; at < end; at++)
        expected[at] = trueLogprob([...prompt, ...ids.slice(0, at)], ids[at]) - version;
    }
    expect(row.response_logprobs).toEqual(expected);
    interrupted += row.version_spans.length - REPLIES.length;
  }
  console.log(`${weights} updates cut ${interrupted} replies of ${episodes.length} episodes`);
  expect(weights).toBe(UPDATES);
  expect(interrupted).toBeGreaterThanOrEqual(UPDATES / 2);
  expect(server.printed.stderr).not.toMatch(/fail|Episode/);
  expect((await cli(["audit", "--store", store])).stdout).toMatch(
    /^Audit passed: 200 episodes, 200 rows, .* 0 left out/,
  );
});
