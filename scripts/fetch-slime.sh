#!/usr/bin/env bash
# Puts slime and Miles, at the commits that the adapter is tested with, in .venv/slime/sources. Their requirements need
# a GPU, so they are used from there, uninstalled. SLIME_SOURCE or MILES_SOURCE names a checkout to use instead.
set -euo pipefail
cd "$(dirname "$0")/.."

fetch() {
  local given=${1^^}_SOURCE home=.venv/slime/sources/$1
  [ -z "${!given:-}" ] && [ "$(cat "$home/.git/HEAD" 2>/dev/null)" != "$3" ] || return 0
  rm -rf "$home"
  git init --quiet "$home"
  if ! { git -C "$home" fetch --quiet --depth 1 "$2" "$3" && git -C "$home" checkout --quiet "$3"; }; then
    rm -rf "$home"
    echo "setup: $2 could not be fetched, so its tests are skipped. $given can name a checkout." >&2
  fi
}

fetch slime https://github.com/THUDM/slime 624b824a898ab0ec1fcb4d373004c7f3852bf515
fetch miles https://github.com/radixark/miles 31f1ca961a94cb860cec3b2dea34ec332bfa8f76
