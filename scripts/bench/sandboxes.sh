#!/usr/bin/env bash
# Time to ready and added disk for an episode, in the local sandbox and in Podman. It needs root and Debian's apt.
set -euo pipefail
cd "$(dirname "$0")/../.."

repository=flask==3.0.3
packages=(flit_core==3.9.0 pytest==8.1.1 werkzeug==3.0.3 jinja2==3.1.4 itsdangerous==2.2.0 click==8.1.7 blinker==1.8.2)
debs=(base-files bash coreutils dash gzip libc-bin python3-venv tar)
stamp=$(echo "$repository ${packages[*]} ${debs[*]}" | sha256sum | cut -c1-12)
inputs=${ROLLCAGE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/rollcage}/bench/$stamp

# Nothing can be downloaded beside Podman, and neither side's time includes a download.
download() {
  local work=$inputs.partial deb
  echo "bench: downloading Debian's Python and $repository into $inputs" >&2
  rm -rf "$work"
  mkdir -p "$work"/{debs/partial,root,downloads}
  apt-get update -qq
  # With an empty record of what is installed, apt fetches every dependency.
  touch "$work/status"
  apt-get install -y -qq --download-only --no-install-recommends -o APT::Sandbox::User=root -o Debug::NoLocking=1 \
    -o "Dir::State::status=$work/status" -o "Dir::Cache::archives=$work/debs" "${debs[@]}"
  for deb in "$work"/debs/*.deb; do dpkg-deb --fsys-tarfile "$deb" | tar -x --keep-directory-symlink -C "$work/root"; done
  echo 'root:x:0:0::/root:/bin/sh' >"$work/root/etc/passwd"
  chroot "$work/root" /usr/bin/python3 -c 'import compileall, sysconfig; compileall.compile_dir(sysconfig.get_path("stdlib"), quiet=2)'
  tar -cf "$work/root.tar" -C "$work/root" .

  local version
  version=$(chroot "$work/root" /usr/bin/python3 -c 'import platform; print(platform.python_version())')
  python3 -m venv "$work/venv"
  "$work/venv/bin/pip" download -q -d "$work/downloads" --no-deps --no-binary "${repository%==*}" "$repository"
  "$work/venv/bin/pip" download -q -d "$work/downloads" --only-binary :all: --python-version "$version" "${packages[@]}"
  rm -r "$work"/{debs,root,status,venv}
  mv "$work" "$inputs"
}

[ "$(id -u)" = 0 ] || { echo "bench: starting Podman needs root" >&2; exit 2; }
bash scripts/setup.sh
[ -d "$inputs" ] || download >&2
CONTAINER_DAEMON=podman exec bash scripts/sandboxes/docker.sh node scripts/bench/sandboxes.mjs "$inputs" "$@"
