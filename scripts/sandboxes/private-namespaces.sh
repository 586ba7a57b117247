#!/usr/bin/env bash
# Runs its arguments, as root, in network, mount, PID and cgroup namespaces of their own. A daemon started there cannot
# dial out, keeps its state in memory (/run and /var/lib start empty), and ends when the command or this script does.
set -euo pipefail

# Prints the type, options and mount point of each cgroup hierarchy.
hierarchies() { findmnt --raw --noheadings --types cgroup,cgroup2 --output FSTYPE,FS-OPTIONS,TARGET; }

# Prints the folder of the caller's own cgroup in each hierarchy.
own_cgroups() {
  local type options target controllers path
  while read -r type options target; do
    while IFS=: read -r _ controllers path; do
      if [[ $type == cgroup2 && -z $controllers || $type == cgroup && ,$options, == *,$controllers,* ]]; then
        echo "$target${path%/}"
      fi
    done </proc/self/cgroup
  done < <(hierarchies)
}

# Moves this process into new cgroups, which become the roots of its cgroup namespace.
join_cgroups() {
  local group file
  for group in "$@"; do
    mkdir "$group"
    # On cgroup v1 a new cpuset has no processors, and takes no process.
    for file in cpuset.cpus cpuset.mems; do
      [ ! -f "$group/tasks" ] || [ ! -f "$group/$file" ] || cat "$group/../$file" >"$group/$file"
    done
    echo $BASHPID >"$group/cgroup.procs"
  done
}

furnish() {
  local mounted type options target
  mounted=$(hierarchies)
  umount --recursive /sys/fs/cgroup
  # Afresh, so that it lists this namespace's network devices.
  mount -t sysfs sysfs /sys
  [[ $mounted == cgroup2*" /sys/fs/cgroup" ]] || mount -t tmpfs -o mode=755 tmpfs /sys/fs/cgroup
  while read -r type options target; do
    mkdir -p "$target"
    mount -t "$type" -o "$options" "$type" "$target"
  done <<<"$mounted"
  if [ -f /sys/fs/cgroup/cgroup.controllers ]; then
    # On cgroup v2 only a group with no process of its own can hand controllers down.
    mkdir /sys/fs/cgroup/init
    echo 1 >/sys/fs/cgroup/init/cgroup.procs
    echo $$ >/sys/fs/cgroup/init/cgroup.procs
  fi
  mount -t tmpfs -o mode=755 tmpfs /run
  mount -t tmpfs -o mode=755 tmpfs /var/lib
  ip link set lo up
}

if [ "${1:-}" = --inside ]; then
  shift
  furnish
  exec "$@"
fi

[ $# -gt 0 ] || { echo "usage: $0 COMMAND [ARGUMENT]..." >&2; exit 2; }
[ "$(id -u)" = 0 ] || { echo "$0: private namespaces with cgroups need root" >&2; exit 2; }
if ! command -v catatonit >/dev/null || ! command -v ip >/dev/null; then
  echo "installing catatonit and iproute2" >&2
  apt-get update -qq >&2
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends -o DPkg::Lock::Timeout=300 catatonit iproute2 >&2
fi

mapfile -t groups < <(own_cgroups | sed "s|\$|/private-namespaces-$$|")

clean_up() {
  trap '' HUP INT TERM
  # When the first process of a PID namespace ends, so do all the others.
  [ -z "$(jobs -pr)" ] || { kill -KILL $!; wait; } 2>/dev/null || true
  local group
  for group in "${groups[@]}"; do
    for _ in {1..100}; do
      [ -d "$group" ] || break
      find "$group" -depth -type d -delete 2>/dev/null || sleep 0.1
    done
  done
}
trap clean_up EXIT
trap 'exit 130' HUP INT TERM

# In the background, so that a signal is handled at once.
(
  join_cgroups "${groups[@]}"
  exec setpriv --pdeathsig KILL unshare --net --mount --pid --cgroup --mount-proc --kill-child \
    catatonit -- bash "$0" --inside "$@"
) <&0 &
wait $!
