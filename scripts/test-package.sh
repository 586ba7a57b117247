#!/usr/bin/env bash
# Installs the package as its users would, and runs it. NODES lists Node's major versions. Arguments go to vitest.
set -euo pipefail
cd "$(dirname "$0")/.."

export NODES=${NODES:-20 24}
bash scripts/setup.sh --venv .venv/uv python/requirements/uv.txt
# shellcheck disable=SC2086
bash scripts/install-node.sh $NODES
node scripts/fetch-models.mjs default
exec node_modules/.bin/vitest run --project package "$@"
