#!/usr/bin/env bash
# Installs the makers' Python SDK, which checks our double of AKernel, and runs its arguments.
set -euo pipefail
cd "$(dirname "$0")/../.."

bash scripts/install-python.sh akernel
exec "$@"
