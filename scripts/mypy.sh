#!/usr/bin/env bash
# Checks the Python source. A recipe's scripts are top-level modules whose names recur, so each folder is checked apart.
set -euo pipefail
cd "$(dirname "$0")/.."

for folder in runner $(find configs -name '*.py' -not -path '*/.venv/*' -printf '%h\n' | sort -u); do
  .venv/lint/bin/mypy --config-file python/pyproject.toml --no-error-summary python/src "$folder"
done
