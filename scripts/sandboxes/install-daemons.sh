#!/usr/bin/env bash
# Installs those of these Debian packages that are missing, and starts none of their services.
set -euo pipefail

[ "$(dpkg-query --show --showformat '${Status}\n' "$@" 2>/dev/null | grep -c ' installed$')" != $# ] || exit 0
echo "installing $*" >&2
apt-get update -qq >&2
# Debian would start them, now and at each boot. It would use these helpers, which only apt sees replaced.
DEBIAN_FRONTEND=noninteractive unshare --mount bash -ec '
  for helper in invoke-rc.d update-rc.d deb-systemd-invoke deb-systemd-helper; do
    ! path=$(command -v $helper) || mount --bind /bin/true "$path"
  done
  apt-get install -y -qq --no-install-recommends --no-upgrade --no-remove -o DPkg::Lock::Timeout=300 "$@"
' bash "$@" >&2
