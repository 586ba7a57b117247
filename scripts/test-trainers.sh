#!/usr/bin/env bash
# Runs each adapter against its trainer's real package, in an environment of its own. TRAINERS="a b" picks some.
set -euo pipefail
cd "$(dirname "$0")/.."

prepare() {
  bash scripts/install-python.sh "$1" &&
    { [ "$1" != slime ] || bash scripts/fetch-slime.sh; } &&
    { [ "$1" != trl ] || node scripts/fetch-models.mjs HuggingFaceTB/SmolLM2-135M{,-Instruct}; }
}

bash scripts/setup.sh
failed=()
for name in ${TRAINERS:-exports tinker nemo_gym nemo_rl trl skyrl verl slime}; do
  echo "== $name"
  { prepare "$name" && ".venv/$name/bin/pytest" -q python/tests/trainers/test_"$name"*.py; } || failed+=("$name")
done
[ ${#failed[@]} = 0 ] || { echo "Failed: ${failed[*]}" >&2; exit 1; }
