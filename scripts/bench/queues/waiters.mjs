// What one group costs from its last reward to its acknowledgement, while many requests wait for other things.
import { setImmediate } from "node:timers/promises";
import { importHelpers } from "../support/test-helpers.mjs";
import { inBatches, report, scratchFolder, threadCpuMs } from "./support.mjs";

const { scriptedService } = await importHelpers("scripted-service");
const [size, kind] = [Number(process.argv[2]), process.argv[3]];
const [WARM_UP, MEASURED] = [20, 40];
const total = size + WARM_UP + MEASURED;

const playing = [];
let played = 0;
const play = () => new Promise((end) => playing.push(() => end(played++ % 2)));
const served = scriptedService(scratchFolder(), ["t"], play, { maxPending: kind === "submitters" ? 8 : total });
const submit = (at) => served.submit({ id: `g${at}`, task_id: "t", wait_s: 60 });

/** Each gives the wait for its own group. */
const KINDS = {
  consumers: { ask: submit, query: (at) => ({ ids: [`g${at}`] }), label: "N consumers each wait for their own" },
  draws: {
    ask: (at) => served.begin({ id: `d${at}`, count: 1 }),
    query: (at) => ({ draw: `d${at}` }),
    label: "N draws each wait for their own",
  },
  submitters: { ask: (at) => void submit(at), label: "N submissions wait for room" },
};
const { ask, query, label } = KINDS[kind];
await inBatches(total, ask);
const waits = query && Array.from({ length: total }, (_, at) => served.receive(query(at)));

let before;
for (let at = 0; at < WARM_UP + MEASURED; at++) {
  if (at === WARM_UP) before = threadCpuMs();
  while (playing.length < 2) await setImmediate();
  for (const end of playing.splice(0, 2)) end();
  const { groups } = await (waits?.[at] ?? served.receive({}));
  if (groups.length !== 1) throw new Error(`group ${at} did not come`);
  await served.service.acknowledge([groups[0].id]);
}
report({ [`CPU for one group, while ${label}, ms`]: (threadCpuMs() - before) / MEASURED });
