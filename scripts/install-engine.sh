#!/usr/bin/env bash
# Installs a real inference server for `npm run test:engines` into .venv/NAME, unless it is there already.
set -euo pipefail
cd "$(dirname "$0")/.."

say() { echo "setup: $*" >&2; }

from_conda_forge() {
  command -v micromamba >/dev/null ||
    { say "micromamba is needed, to install $name from conda-forge. Put it on the PATH, and run this again"; exit 1; }
  say "installing $* into $prefix"
  rm -rf "$prefix"
  micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@" >&2
}

install_llamacpp() {
  from_conda_forge "llama.cpp=$1=cpu*"
}

# The published builds of vLLM need a GPU, so its source release is compiled.
install_vllm() {
  command -v g++ >/dev/null || { say "g++ 12 or later is needed, to compile vLLM"; exit 1; }
  from_conda_forge python=3.12 pip libnuma pytorch-cpu=2.9.1 'torchvision=*=cpu*'
  say "compiling vLLM $1 for the CPU, which takes several minutes"
  local source=$prefix/source pip=("$prefix/bin/pip" --quiet)
  export PATH=$prefix/bin:$PATH VLLM_TARGET_DEVICE=cpu PIP_ROOT_USER_ACTION=ignore
  "${pip[@]}" install 'cmake>=3.26.1,<4' ninja packaging 'setuptools>=77.0.3,<81' setuptools-scm wheel jinja2 regex
  # Without the override it calls itself VERSION+cpu, which pip takes for the wrong release.
  VLLM_VERSION_OVERRIDE=$1 "${pip[@]}" download --no-deps --no-build-isolation --no-binary vllm --dest "$source" "vllm==$1"
  tar -xzf "$source/vllm-$1.tar.gz" -C "$source" --strip-components 1
  # The AVX-512 build would also fetch and compile oneDNN. Only the word "true" turns it off.
  VLLM_CPU_DISABLE_AVX512=true CPATH=$prefix/include LIBRARY_PATH=$prefix/lib LDFLAGS=-Wl,-rpath,$prefix/lib \
    "${pip[@]}" install --no-deps --no-build-isolation "$source"
  # The conflicts are with PyTorch's own CPU wheels, for which conda-forge's stand in.
  "${pip[@]}" install --no-warn-conflicts -r "$source/requirements/common.txt" -r tests/external/engines/vllm-requirements.txt
  rm -rf "$source"
}

for name in "$@"; do
  case $name in
    llamacpp) version=9222 ;;
    vllm) version=0.13.0 ;;
    *) say "there is no recipe for the engine \"$name\"; choose llamacpp or vllm"; exit 1 ;;
  esac
  prefix=$PWD/.venv/$name
  [ "$(cat "$prefix/.version" 2>/dev/null)" != "$version" ] || continue
  ("install_$name" "$version")
  echo "$version" >"$prefix/.version"
done
