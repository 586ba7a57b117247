#!/usr/bin/env bash
# Runs the one suite on each kind of sandbox. SANDBOXES="a b" picks some.
# A kind that needs more has scripts/sandboxes/KIND.sh, which installs and starts that, and runs its arguments beside it.
set -euo pipefail
cd "$(dirname "$0")/.."

bash scripts/setup.sh
failed=()
for kind in ${SANDBOXES:-$(basename -s .test.ts tests/external/sandboxes/*.test.ts)}; do
  echo "== $kind"
  around=()
  [ ! -f "scripts/sandboxes/$kind.sh" ] || around=(bash "scripts/sandboxes/$kind.sh")
  "${around[@]}" node_modules/.bin/vitest run --project sandboxes "tests/external/sandboxes/$kind.test.ts" "$@" || failed+=("$kind")
done
[ ${#failed[@]} = 0 ] || { echo "Failed: ${failed[*]}" >&2; exit 1; }
