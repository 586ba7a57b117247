#!/usr/bin/env bash
# Installs Apptainer, and runs its arguments in private namespaces once as each of APPTAINER_USERS: `plain`, an ordinary
# user with no subordinate ids and no cgroup; `lent`, who has both; and `root`. Only those namespaces have the first two.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
root=$(cd "$here/../.." && pwd)
prefix=$root/.venv/apptainer
version=1.4
# runner/sandbox/kinds/apptainer/fuse.ts says why.
wanted=("apptainer=$version" 'fuse-overlayfs<1.16' 'squashfuse<0.6')
packages=(apache2-utils bubblewrap buildah busybox-static docker-registry runc slirp4netns uidmap)

say() { echo "apptainer: $*" >&2; }

# Covers a folder with one that has this mode, and whose changes are forgotten.
shadow() {
  local layers
  layers=$(mktemp -d -p /run)
  mkdir -m "$2" "$layers/upper" "$layers/work"
  mount -t overlay -o "lowerdir=$1,upperdir=$layers/upper,workdir=$layers/work" overlay "$1"
}

furnish() {
  local folder
  shadow /etc 755
  # The checkout and Node can be in there.
  shadow /root 755
  cd "$PWD"
  # Vitest writes to these.
  for folder in "$root"/node_modules/{.vite,.vite-temp}; do
    mkdir -p "$folder"
    mount -t tmpfs tmpfs "$folder"
  done
  # Open to all, as distributions have it.
  cp -a /dev/fuse /run/fuse
  chmod 666 /run/fuse
  mount --bind /run/fuse /dev/fuse
  printf '[[registry]]\nlocation = "127.0.0.1:5000"\ninsecure = true\n' >/etc/containers/registries.conf
  useradd --no-log-init --home-dir /run/plain --create-home plain
  useradd --no-log-init --home-dir /run/lent --create-home lent
  echo lent:100000:65536 | tee /etc/subuid >/etc/subgid
  if [ -f /sys/fs/cgroup/cgroup.controllers ]; then echo +memory +pids >/sys/fs/cgroup/cgroup.subtree_control; fi
  find /sys/fs/cgroup -maxdepth 2 \( -type d -o -name cgroup.procs \) -exec chown lent {} +
}

if [ "${1:-}" = --inside ]; then
  shift
  furnish
  for user in ${APPTAINER_USERS:-plain lent root}; do
    say "as $user"
    mkdir -p "/run/$user"
    rm -rf "$root"/node_modules/.vite/*
    bash "$root/tests/support/two-hosts.sh" 666 setpriv --reuid "$user" --regid "$user" --clear-groups \
      env -i "PATH=$PATH" "HOME=/run/$user" "USER=$user" "NO_COLOR=${NO_COLOR:-}" "$@" || status=$?
  done
  exit "${status:-0}"
fi

[ $# -gt 0 ] || { echo "usage: $0 COMMAND [ARGUMENT]..." >&2; exit 2; }
[ "$(id -u)" = 0 ] || { say "adding users needs root"; exit 2; }

if [ "$(dpkg-query -W -f '${db:Status-Status}\n' "${packages[@]}" 2>&1 | sort -u)" != installed ]; then
  say "installing ${packages[*]}"
  apt-get update -qq >&2
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends -o DPkg::Lock::Timeout=300 "${packages[@]}" >&2
fi

if [ "$(cat "$prefix/.version" 2>/dev/null)" != "${wanted[*]}" ]; then
  command -v micromamba >/dev/null ||
    { say "micromamba is needed, to install Apptainer from conda-forge. Put it on the PATH, and run this again"; exit 1; }
  say "installing Apptainer $version into $prefix"
  rm -rf "$prefix"
  micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "${wanted[@]}" >&2
  echo "${wanted[*]}" >"$prefix/.version"
fi

PATH=$PATH:$prefix/bin exec bash "$here/private-namespaces.sh" bash "$0" --inside "$@"
