#!/usr/bin/env bash
# Compiles the package into dist/, and bundles the sidecar and the viewer's page. Run it through `npm run build`.
set -euo pipefail
cd "$(dirname "$0")/.."

# Every suite builds first, so a build from the same inputs is kept.
inputs=$(find common gateway runner sidecar src tsconfig.json package.json package-lock.json scripts/build.sh scripts/sidecar-image \
  -type f -print0 | LC_ALL=C sort -z | xargs -0 sha256sum | sha256sum)
[ "$(cat dist/.inputs 2>/dev/null)" != "$inputs" ] || exit 0

# Built aside and swapped in, since a run under way reads the sidecar from dist/ for each sandbox.
work=.build-$$
trap 'rm -rf "$work"' EXIT
tsc --outDir "$work/new"
node scripts/sidecar-image/bundle.mjs "$work/new/sidecar.cjs"
vite build src/viewer/page --outDir "$PWD/$work/new/viewer"
# The page's bundle holds these packages, so their licences go with it.
tail -n +1 node_modules/{preact,chart.js,@kurkle/color}/LICENSE* >"$work/new/viewer/LICENSES.txt"
# npm packs no package-lock.json, and optional packages are installed from it.
cp package-lock.json "$work/new/lock.json"
chmod +x "$work/new/src/cli/main.js"
echo "$inputs" >"$work/new/.inputs"
[ ! -e dist ] || mv dist "$work/old"
mv "$work/new" dist
