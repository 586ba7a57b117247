#!/usr/bin/env bash
# Runs its arguments with a static busybox at hand, from which the tests make an image with no C library.
set -euo pipefail

if ! command -v busybox >/dev/null || ldd "$(command -v busybox)" >/dev/null 2>&1; then
  echo "installing busybox-static" >&2
  sudo=()
  [ "$(id -u)" = 0 ] || sudo=(sudo)
  "${sudo[@]}" sh -c 'apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends busybox-static' >&2
fi
exec "$@"
