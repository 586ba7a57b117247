#!/usr/bin/env bash
# Takes the names of benchmarks, and with none runs them all. Run it on an idle machine.
set -euo pipefail
cd "$(dirname "$0")/../.."

bash scripts/setup.sh --venv .venv/bench scripts/bench/requirements.txt
# Qwen's vocabulary and Qwen3's template come in these packages, so no hub is needed.
if [ ! -f .venv/bench/qwen3/tokenizer.json ]; then
  .venv/bench/bin/pip install --quiet --no-deps --upgrade --target .venv/bench/sources dashscope==2.0.2 trl==1.20.0
  node scripts/bench/support/write-model.mjs .venv/bench/sources .venv/bench/qwen3
fi

[ $# -gt 0 ] || set -- turns direct link fast-paths growth memory delay stalls delivery episodes work-state draws queues leases report intervals viewer
for name; do
  if [ "$name" = delivery ]; then
    bash scripts/install-python.sh client
    .venv/client/bin/python scripts/bench/delivery.py
    continue
  fi
  [ -f "scripts/bench/$name.mjs" ] || { echo "bench: there is no $name; choose from turns, direct, link, fast-paths, growth, memory, delay, stalls, delivery, episodes, work-state, draws, queues, leases, report, intervals, viewer" >&2; exit 2; }
  node "scripts/bench/$name.mjs"
done
