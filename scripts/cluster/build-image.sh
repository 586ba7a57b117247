#!/usr/bin/env bash
# Builds the Dockerfile as localhost/rollcage:test, on a base that is made here. It needs root, and buildah's settings
# from with-cluster.sh. Takes a folder to work in.
set -euo pipefail
cd "$(dirname "$0")/../.."
work=$1
# buildah 1.28 leaves a container of a stage that is only copied from, and leaves it mounted.
trap 'buildah rm --all >/dev/null' EXIT

# Stands in for all three of the Dockerfile's images: Debian's packages, with this machine's Node, npm and micromamba.
make_base() {
  local root=$work/base npm binary container
  rm -rf "$root"
  bash tests/external/swe/unpack-debian.sh "$root" base-files bash coreutils dash findutils grep gzip libc-bin libstdc++6 sed tar util-linux mount
  rm -r "$root"/usr/share/{doc,locale,man}
  mkdir -p "$root"/{usr/local/{bin,lib},etc/ssl/certs,prebuilds}
  cp "$(command -v node)" "$root/usr/local/bin/"
  ldd "$(command -v node)" | grep -oP '/\S+(?= \(0x)' | xargs cp -Ln --parents -t "$root"
  cp "$(command -v micromamba)" "$root/bin/"
  npm=$(realpath "$(command -v npm)")
  cp -rL "${npm%/bin/*}" "$root/usr/local/lib/npm"
  ln -s ../lib/npm/bin/npm-cli.js "$root/usr/local/bin/npm"
  cp $certificates "$root$certificates"
  # As better-sqlite3 would download it, which spares the base a compiler.
  binary=$(node -p '`better-sqlite3-v${require("better-sqlite3/package.json").version}-node-v${process.versions.modules}-linux-${process.arch}`')
  tar -C node_modules/better-sqlite3 -czf "$root/prebuilds/$binary.tar.gz" build/Release/better_sqlite3.node

  container=$(buildah from scratch)
  buildah add --quiet "$container" "$root" / >/dev/null
  buildah config --env PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin --env npm_config_better_sqlite3_local_prebuilds=/prebuilds \
    --env "npm_config_registry=$(npm config get registry)" \
    --env={NODE_EXTRA_CA_CERTS,SSL_CERT_FILE,PIP_CERT}=$certificates "$container"
  buildah commit --quiet --rm "$container" "$base" >/dev/null
  rm -r "$root"
}

# Each change to the source leaves about ten layers, and a gigabyte.
[ "$(buildah images --all --quiet | wc -l)" -lt 60 ] || buildah rmi --all --force >/dev/null

certificates=/etc/ssl/certs/ca-certificates.crt
base=localhost/base:$({ node -v; npm config get registry; declare -f make_base; cat $certificates node_modules/better-sqlite3/package.json; } | sha256sum | cut -c -12)
if ! buildah inspect --type image "$base" >/dev/null 2>&1; then
  echo "cluster: making a base image" >&2
  make_base
fi

echo "cluster: building the Dockerfile" >&2
buildah build --layers --isolation chroot --pull=never --tag localhost/rollcage:test --build-arg PRESET=mini-swe-agent \
  --build-arg={BASE,BUILD,MICROMAMBA}_IMAGE="$base" . >"$work/build.log" 2>&1 || { tail -n 40 "$work/build.log" >&2; exit 1; }
