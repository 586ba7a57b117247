#!/usr/bin/env bash
# Compiles the package into dist/, and bundles the sidecar into one file. Run it through `npm run build`.
set -euo pipefail
cd "$(dirname "$0")/.."

rm -rf dist
tsc
esbuild sidecar/main.ts --bundle --platform=node --target=node20 --format=cjs --log-level=warning --outfile=dist/sidecar.cjs
chmod +x dist/src/cli/main.js
