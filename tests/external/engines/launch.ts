// Starts the real servers that scripts/install-engine.sh installs.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { cacheFolder } from "../../../common/files.js";
import { convertToGguf } from "../../../gateway/engines/embedded/convert.js";
import { never } from "../../support/runner.js";

export const FOLDER = join(cacheFolder(), "models", "HuggingFaceTB--SmolLM2-135M-Instruct");
export const CONTEXT = 512;

export const CHOSEN = (process.env.ENGINES || "llamacpp vllm").split(/\s+/);
/** llama.cpp computes partly in 16 bits. vLLM is run in float32. */
export const SERVERS = {
  llamacpp: { kinds: ["llamacpp"], mode: "raw_logprobs", limits: { mean: 0.05, max: 0.3 } },
  vllm: { kinds: ["vllm", "vllm-generate"], mode: "processed_logprobs", limits: { mean: 0.001, max: 0.01 } },
};

async function freePort() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address();
  await once(server.close(), "close");
  return port;
}

async function launch(program, args, env = {}) {
  const port = await freePort();
  const home = mkdtempSync(join(tmpdir(), "rollcage-test-"));
  const child = spawn(resolve(program), [...args, "--host", "127.0.0.1", "--port", port].map(String), {
    cwd: home,
    env: { PATH: "/usr/bin:/bin", HOME: home, TMPDIR: home, ...env },
    // A group of its own, so that its workers end with it.
    detached: true,
  });
  await once(child, "spawn");
  let log = "";
  for (const stream of [child.stdout, child.stderr])
    stream.on("data", (text) => {
      log = (log + text).slice(-8000);
    });
  let running = true;
  const kill = () => running && process.kill(-child.pid, "SIGKILL");
  process.once("exit", kill);
  const ended = once(child, "close").then(() => {
    running = false;
    rmSync(home, { recursive: true, force: true });
  });

  const url = `http://127.0.0.1:${port}`;
  while (!(await fetch(`${url}/health`).catch(() => null))?.ok) {
    if (!running) throw new Error(`${program} ended before it was ready:\n${log}`);
    await sleep(250);
  }
  return {
    url,
    stop() {
      kill();
      return ended;
    },
  };
}

/** Each server is given sampling defaults that would show if a request left them in force. */
export const LAUNCH = {
  llamacpp: async (...flags) =>
    launch(".venv/llamacpp/bin/llama-server", [
      ...["--model", await convertToGguf(FOLDER, () => {}, never), "--parallel", 4, "--ctx-size", 4 * CONTEXT],
      ...["--threads", 1, "--seed", 1, "--top-k", 1, "--min-p", 0.9, ...flags],
    ]),
  vllm: (...flags) =>
    launch(
      ".venv/vllm/bin/vllm",
      [
        ...["serve", FOLDER, "--served-model-name", "policy", "--max-model-len", CONTEXT, "--dtype", "float32"],
        ...["--enforce-eager", "--logprobs-mode", "processed_logprobs", ...flags],
        ...["--override-generation-config", JSON.stringify({ top_k: 1, min_p: 0.9, repetition_penalty: 2 })],
      ],
      {
        HF_HUB_OFFLINE: "1",
        VLLM_NO_USAGE_STATS: "1",
        VLLM_HOST_IP: "127.0.0.1",
        GLOO_SOCKET_IFNAME: "lo",
        VLLM_CPU_KVCACHE_SPACE: "1",
        VLLM_CPU_OMP_THREADS_BIND: "nobind",
        OMP_NUM_THREADS: "1",
        TORCHDYNAMO_DISABLE: "1",
      },
    ),
};
