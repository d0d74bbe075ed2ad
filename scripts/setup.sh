# shellcheck shell=bash
# Functions that install what is missing, for the other scripts. All but Debian's packages go under build/tools.

tools=$PWD/build/tools

need_debian() {
  local package missing=() as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  echo "Installing ${missing[*]}"
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${missing[@]}" >/dev/null
}

need_compiler_packages() {
  need_debian gcc g++ make bison flex libcjson-dev
}

has_gpu() {
  nvidia-smi -L >/dev/null 2>&1
}

# nvcc, NVRTC and cuBLAS, from NVIDIA's Python packages.
need_cuda() {
  command -v nvcc >/dev/null && return 0
  if [[ ! -e $tools/cuda/root ]]; then
    echo "Installing the CUDA Toolkit in $tools/cuda"
    need_debian python3-venv
    python3 -m venv "$tools/cuda"
    "$tools/cuda/bin/pip" install -q 'cuda-toolkit[nvcc,nvvm,crt,nvrtc,cudart,cccl,cublas]==13.0.2'
    local root=("$tools"/cuda/lib/python*/site-packages/nvidia/cu13) library
    # The packages lack the names that a linker and nvcc look for.
    for library in "${root[0]}"/lib/*.so.13; do ln -sf "${library##*/}" "${library%.13}"; done
    ln -sfn lib "${root[0]}/lib64"
    ln -sfn "${root[0]}" "$tools/cuda/root"
  fi
  export CUDA_HOME=$tools/cuda/root
  export PATH=$CUDA_HOME/bin:$PATH LD_LIBRARY_PATH=$CUDA_HOME/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
}

# Sets $PYTHON to an interpreter with the tests' packages, unless the caller has set it.
need_python() {
  [[ -n ${PYTHON:-} ]] && return 0
  local env=$tools/python conda
  export PYTHON=$env/bin/python
  cmp -s scripts/requirements.txt "$env/requirements.txt" && return 0
  echo "Installing PyTorch and the test tools in $env"
  rm -rf "$env"
  # conda-forge has a PyTorch for the CPU alone. PyPI's brings several gigabytes of GPU libraries.
  if ! has_gpu && conda=$(command -v micromamba || command -v conda); then
    "$conda" create -q -y -p "$env" --override-channels -c conda-forge python=3.12 pip pytorch-cpu numpy >/dev/null
  else
    need_debian python3-venv
    python3 -m venv "$env"
  fi
  "$PYTHON" -m pip install -q --root-user-action ignore -r scripts/requirements.txt
  cp scripts/requirements.txt "$env/"
}

need_test_tools() {
  need_compiler_packages
  need_debian clang libclang-rt-dev cmake meson ninja-build pkgconf git dpkg-dev time libpcre2-dev libutf8proc-dev
  command -v cargo >/dev/null || need_debian cargo-web
  need_cuda
  need_python
}
