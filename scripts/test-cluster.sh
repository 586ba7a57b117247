#!/usr/bin/env bash
# Builds the service's image, starts the sandbox suite's Kubernetes with add-ons, and deploys configs/cluster on it.
set -euo pipefail
cd "$(dirname "$0")/.."

bash scripts/setup.sh
bash scripts/cluster/with-cluster.sh node_modules/.bin/vitest run --project cluster "$@"
