#!/usr/bin/env bash
# Runs its arguments beside a cluster that has DNS, Services, policies and volumes, and a registry that holds the
# Dockerfile's image as ROLLCAGE_TEST_IMAGE. It installs what that takes.
set -euo pipefail
cd "$(dirname "$0")/../.."
packages=(buildah curl docker-registry ipset)
coredns=coredns=1.8.4
kube_router=github.com/cloudnativelabs/kube-router/v2/cmd/kube-router@v2.1.0

say() { echo "cluster: $*" >&2; }
from_conda() { micromamba create --yes --quiet --prefix "$1" --override-channels --channel conda-forge "$2" >&2; }

[ "$(id -u)" = 0 ] || { say "a cluster needs root"; exit 2; }
command -v micromamba >/dev/null || { say "micromamba is needed. Put it on the PATH, and run this again"; exit 1; }
mkdir -p .venv/cluster/tmp
work=$(realpath .venv/cluster)

bash scripts/sandboxes/install-daemons.sh "${packages[@]}"
if [ ! -x "$work/$coredns/bin/coredns" ]; then
  say "installing $coredns into $work"
  from_conda "$work/$coredns" $coredns
fi
if [ ! -x "$work/${kube_router##*/}/kube-router" ]; then
  say "compiling ${kube_router##*/} into $work, which takes a few minutes"
  command -v go >/dev/null || { from_conda "$work/go" go-nocgo; PATH=$work/go/bin:$PATH; }
  GOBIN=$work/${kube_router##*/} CGO_ENABLED=0 go install $kube_router
fi
PATH=$work/$coredns/bin:$work/${kube_router##*/}:$PATH

# The layers are kept, apart from the user's own images.
export CONTAINERS_STORAGE_CONF=$work/storage.conf
printf '[storage]\ndriver = "overlay"\ngraphroot = "%s"\nrunroot = "%s"\noptions.overlay.skip_mount_home = "true"\n' \
  "$work"/{images,run} >"$CONTAINERS_STORAGE_CONF"
TMPDIR=$work/tmp bash scripts/cluster/build-image.sh "$work"

CLUSTER_ADD_ONS=$PWD/scripts/cluster/add-ons.sh exec bash scripts/sandboxes/kubernetes.sh "$@"
