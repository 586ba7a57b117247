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

# The newest vLLM's own CPU build fetches oneDNN and a Triton compiler, which no registry has. So its Python runs
# unchanged from its source release, over only the kernels that the tests' models need.
install_vllm-next() {
  from_conda_forge python=3.12 pip libnuma pytorch-cpu=2.13 'torchvision=*=cpu*' gxx_linux-64=14
  say "compiling some of vLLM $1 for the CPU, which takes a few minutes"
  local source=$prefix/source pip=("$prefix/bin/pip" --quiet)
  export PATH=$prefix/bin:$PATH PIP_ROOT_USER_ACTION=ignore
  "${pip[@]}" install -r tests/external/engines/vllm-next-requirements.txt
  VLLM_TARGET_DEVICE=empty VLLM_VERSION_OVERRIDE=$1 \
    "${pip[@]}" download --no-deps --no-build-isolation --no-binary vllm --dest "$source" "vllm==$1"
  tar -xzf "$source/vllm-$1.tar.gz" -C "$source" --strip-components 1
  echo "$source" >"$prefix/lib/python3.12/site-packages/vllm.pth"
  "${pip[@]}" install --no-warn-conflicts -r "$source/requirements/common.txt"
  # SGLang needs a GPU to serve. Its schemas and its router do not.
  "${pip[@]}" install --no-deps --target "$prefix/sglang" sglang==1.0.1
  "${pip[@]}" install sglang-router==0.3.2
  cd "$source/csrc/cpu"
  compile_vllm_kernels
}

compile_vllm_kernels() {
  sed -i -E 's/^HEAD_DIMS_32 = .*/HEAD_DIMS_32 = [64]/; s/^(HEAD_DIMS_16|ISA_FOR_FP8) = .*/\1 = []/' generate_cpu_attn_dispatch.py
  python generate_cpu_attn_dispatch.py
  # Without oneDNN's operators, it multiplies matrices with PyTorch.
  sed -i '/^  \/\/ Quantization$/{n;N;N;s/.*/#if 0/}' torch_bindings.cpp
  echo 'extern "C" void unbuilt() { __builtin_trap(); }' >unbuilt.cpp
  local cxx=(x86_64-conda-linux-gnu-g++ -std=gnu++20 -O1 -fPIC -fopenmp -mavx2 -mf16c -mfma -w) stubs
  printf '%s.cpp\n' torch_bindings cpu_attn cpu_fused_moe cpu_isa utils unbuilt |
    xargs -n 1 -P 2 "${cxx[@]}" -DVLLM_CPU_EXTENSION -DTORCH_EXTENSION_NAME=_C -I.. \
      -I"$prefix"/include{,/torch/csrc/api/include,/python3.12} -c
  local link=("${cxx[@]}" -shared ./*.o -L"$prefix/lib" "-Wl,-rpath,$prefix/lib" -l{torch,torch_cpu,c10,numa} -o ../../vllm/_C.abi3.so)
  # The bindings name every kernel. One that was left out stops the server if it is ever called.
  mapfile -t stubs < <("${link[@]}" -Wl,--no-undefined,--no-demangle,--warn-unresolved-symbols 2>&1 |
    grep -oP 'undefined reference to .\K_Z\w+' | sort -u | sed 's/.*/-Wl,--defsym,&=unbuilt/')
  "${link[@]}" "${stubs[@]}"
  # It loads one of these names, by what the CPU can do.
  for name in _C_AVX2 _C_AVX512; do ln -s _C.abi3.so "../../vllm/$name.abi3.so"; done
}

for name in "$@"; do
  case $name in
    llamacpp) version=9222 ;;
    vllm) version=0.13.0 ;;
    vllm-next) version=0.36.0 ;;
    *) say "there is no recipe for the engine \"$name\"; choose llamacpp, vllm or vllm-next"; exit 1 ;;
  esac
  prefix=$PWD/.venv/$name
  [ "$(cat "$prefix/.version" 2>/dev/null)" != "$version" ] || continue
  ("install_$name" "$version")
  echo "$version" >"$prefix/.version"
done
