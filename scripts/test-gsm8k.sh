#!/usr/bin/env bash
# Runs the GSM8K suite on the file that $GSM8K names. Arguments go to vitest.
set -euo pipefail
[ -f "${GSM8K:-}" ] || { echo "set GSM8K to GSM8K's test.jsonl" >&2; exit 2; }
GSM8K=$(realpath "$GSM8K")
cd "$(dirname "$0")/.."

bash scripts/setup.sh --venv .venv/gsm8k tests/external/gsm8k/requirements.txt
node scripts/fetch-models.mjs default
exec npx vitest run --project gsm8k --no-file-parallelism "$@"
