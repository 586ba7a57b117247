#!/usr/bin/env bash
# Installs a single-node Kubernetes, starts it in private namespaces, and runs its arguments beside it.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
prefix=$(cd "$here/../.." && pwd)/.venv/kubernetes
version=1.34
packages=(containerd etcd-server runc containernetworking-plugins iptables busybox-static openssl)
# What kubelet sets for the whole machine, if it can.
sysctls=(vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops kernel/keys/root_max{keys,bytes})

say() { echo "kubernetes: $*" >&2; }
read_sysctls() { (cd /proc/sys && grep -sH '' "${sysctls[@]}" || true); }

[ $# -gt 0 ] || { echo "usage: $0 COMMAND [ARGUMENT]..." >&2; exit 2; }
[ "$(id -u)" = 0 ] || { say "a cluster needs root"; exit 2; }

bash "$here/install-daemons.sh" "${packages[@]}"

if [ "$(cat "$prefix/.version" 2>/dev/null)" != $version ]; then
  command -v micromamba >/dev/null ||
    { say "micromamba is needed, to install Kubernetes from conda-forge. Put it on the PATH, and run this again"; exit 1; }
  say "installing Kubernetes $version into $prefix"
  rm -rf "$prefix"
  micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
    kubernetes-server=$version kubernetes-client=$version >&2
  echo $version >"$prefix/.version"
fi

before=$(read_sysctls)
finish() {
  local status=$?
  [ -z "$(jobs -pr)" ] || { kill $!; wait; } || true
  diff <(echo "$before") <(read_sysctls) >&2 || { say "the host's sysctls have changed"; status=1; }
  exit $status
}
trap finish EXIT
trap 'exit 130' HUP INT TERM

# In the background, so that a signal is handled at once.
PATH=$prefix/bin:$PATH setpriv --pdeathsig TERM bash "$here/private-namespaces.sh" bash "$here/kubernetes-node.sh" "$@" <&0 &
wait $!
