// Starts the real servers that scripts/install-engine.sh installs.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { cacheFolder } from "../../../common/files.js";
import { convertToGguf } from "../../../gateway/engines/embedded/convert.js";
import { freePort } from "../../support/free-port.js";
import { never } from "../../support/runner.js";

export const FOLDER = join(cacheFolder(), "models", "HuggingFaceTB--SmolLM2-135M-Instruct");
export const CONTEXT = 512;

export const CHOSEN = (process.env.ENGINES || "llamacpp vllm vllm-next").split(/\s+/);
/** llama.cpp computes partly in 16 bits. vLLM is run in float32. */
export const SERVERS = {
  llamacpp: { kinds: ["llamacpp"], mode: "raw_logprobs", limits: { mean: 0.05, max: 0.3 } },
  vllm: { kinds: ["vllm", "vllm-generate"], mode: "processed_logprobs", limits: { mean: 0.001, max: 0.01 } },
};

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

const VLLM_ENV = {
  HF_HUB_OFFLINE: "1",
  VLLM_NO_USAGE_STATS: "1",
  VLLM_HOST_IP: "127.0.0.1",
  GLOO_SOCKET_IFNAME: "lo",
  VLLM_CPU_KVCACHE_SPACE: "1",
  VLLM_CPU_OMP_THREADS_BIND: "nobind",
  OMP_NUM_THREADS: "1",
  TORCHDYNAMO_DISABLE: "1",
};

export const NEWEST_VLLM = {
  python: ".venv/vllm-next/bin/python",
  // Triton's compiler for the CPU is not on PyPI, so the kernels run in its interpreter. vLLM accepts a Triton with no
  // driver where no GPU is visible.
  env: { ...VLLM_ENV, VLLM_TARGET_DEVICE: "cpu", TRITON_INTERPRET: "1", CUDA_VISIBLE_DEVICES: "" },
};

export const launchNewestVllm = (folder, ...flags) =>
  launch(
    NEWEST_VLLM.python,
    [
      ...["-m", "vllm.entrypoints.cli.main", "serve", folder, "--served-model-name", "policy", "--dtype", "float32"],
      ...["--enforce-eager", "--logprobs-mode", "processed_logprobs", "--enable-scale-out", "--max-num-seqs", 2],
      // PyTorch stands in for the kernels that were not compiled.
      ...["--compilation-config", JSON.stringify({ custom_ops: ["none"] })],
      ...["--gpu-memory-utilization", 0.1],
      ...flags,
    ],
    // Development mode has the routes that label weights and abort all requests.
    { ...NEWEST_VLLM.env, VLLM_SERVER_DEV_MODE: "1", VLLM_ENABLE_V1_MULTIPROCESSING: "0" },
  );

export const launchSglangRouter = async (worker) =>
  launch(NEWEST_VLLM.python, [
    ...["-m", "sglang_router.launch_router", "--worker-urls", worker],
    ...["--prometheus-host", "127.0.0.1", "--prometheus-port", await freePort()],
  ]);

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
      VLLM_ENV,
    ),
};
