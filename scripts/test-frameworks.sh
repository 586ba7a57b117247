#!/usr/bin/env bash
# Installs the agent frameworks as their users would, and runs programs on them. Arguments go to vitest.
set -euo pipefail
cd "$(dirname "$0")/.."

programs=tests/external/frameworks/programs home=.venv/frameworks
# A virtual environment runs on the Python that made it, and the sandbox shows only the system's.
PATH=/usr/local/bin:/usr/bin:$PATH bash scripts/setup.sh --venv $home/venv $programs/requirements.txt
# The AI SDK needs Node 22 or later.
bash scripts/install-node.sh 24
if ! cmp -s $programs/package.json $home/.installed; then
  echo "setup: installing $programs/package.json into $home" >&2
  cp $programs/package.json $home/
  PATH=$PWD/.venv/node-24/bin:$PATH npm install --prefix $home --ignore-scripts --no-audit --no-fund --no-package-lock >&2
  cp $programs/package.json $home/.installed
fi
exec node_modules/.bin/vitest run --project frameworks "$@"
