#!/usr/bin/env bash
# Compares the tests grader with the real swebench, and runs SWE rows and scripted cheats on a real project, in the local
# sandbox and in Podman. It needs root and Debian's apt.
set -euo pipefail
cd "$(dirname "$0")/.."

[ "$(id -u)" = 0 ] || { echo "$0: building the image and starting Podman need root" >&2; exit 2; }
bash scripts/setup.sh
bash scripts/install-python.sh swebench
bash tests/external/swe/build-image.sh "$PWD/.venv/swe-image" >&2
exec bash scripts/sandboxes/docker.sh node_modules/.bin/vitest run --project swe "$@"
