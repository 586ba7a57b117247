#!/usr/bin/env bash
# Makes a folder an image of the test cluster's. Takes its name, the folder, and the image's `config` as JSON.
set -euo pipefail
name=$1 root=$2 config=$3
: "${CONTAINERD_ADDRESS:?run this through kubernetes.sh}"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
tar -C "$root" -cf "$work/layer.tar" .
cd "$work"
cat >config.json <<END
{"architecture": "$(dpkg --print-architecture)", "os": "linux", "config": $config,
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum layer.tar | cut -c -64)"]}}
END
echo "[{\"Config\": \"config.json\", \"RepoTags\": [\"$name\"], \"Layers\": [\"layer.tar\"]}]" >manifest.json
tar -c manifest.json config.json layer.tar | ctr --namespace k8s.io images import - >/dev/null
