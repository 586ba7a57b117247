#!/usr/bin/env bash
# Installs TRL, and runs the recipe that learns on the CPU. Arguments go to configs/trl/train.py.
set -euo pipefail
cd "$(dirname "$0")/.."

bash scripts/setup.sh
bash scripts/install-python.sh trl
# Idle threads leave the cores to the sandboxes, and freed tensors are not handed back to the kernel and faulted in again.
export GOMP_SPINCOUNT=20000 MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=$((16 << 30))
exec .venv/trl/bin/python configs/trl/train.py "$@"
