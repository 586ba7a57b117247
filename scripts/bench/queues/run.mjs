// What `rollcage run -n 16` has used by the time of its first model call.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { BIN } from "../support/servers.mjs";
import { MODEL } from "../support/workload.mjs";
import { report, scratchFolder } from "./support.mjs";

const folder = scratchFolder();
const tasks = join(folder, "tasks.jsonl");
const taskAt = (at) => ({ id: `t${at}`, prompt: `Task ${at}.`, grader: { kind: "command", command: "true" } });
writeFileSync(tasks, Array.from({ length: Number(process.argv[2]) }, (_, at) => JSON.stringify(taskAt(at))).join("\n"));

const engine = createServer((request, response) => {
  if (request.url === "/v1/completions") return engine.emit("call");
  if (request.url === "/tokenize") response.statusCode = 404;
  response.end(JSON.stringify({ data: [{ id: "policy", max_model_len: 32_768 }] }));
});
await once(engine.listen(0, "127.0.0.1"), "listening");
const flags = ["--tasks", tasks, "-n", "16", "--model", MODEL, "--store", join(folder, "store")];
const child = spawn(process.execPath, [BIN, "run", ...flags, "--engine", `http://127.0.0.1:${engine.address().port}`], {
  stdio: ["ignore", "ignore", "pipe"],
});
let printed = "";
child.stderr.on("data", (text) => {
  printed += text;
});
const ended = once(child, "exit");
if (!(await Promise.race([once(engine, "call"), ended.then(() => undefined)]))) throw new Error(`it ended: ${printed}`);
const read = (name) => readFileSync(`/proc/${child.pid}/${name}`, "utf8");
const figures = {
  "Peak memory of `run -n 16` on N tasks, by its first call, MB": read("status").match(/VmHWM:\s+(\d+)/)[1] / 1024,
  "Its CPU by then, s": Number.parseInt(read("schedstat"), 10) / 1e9,
};
child.kill("SIGINT");
await ended;
report(figures);
