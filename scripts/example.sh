#!/usr/bin/env bash
# Builds fusec, compiles examples/first, and runs it: on the GPU if there is one, and on the emulator if not.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/setup.sh

need_compiler_packages
make -s -j"$(nproc)"
out=build/first
mkdir -p $out

if has_gpu; then
  need_cuda
  arch=sm_$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader --id=0 | tr -d .)
  echo "Building for the GPU ($arch)"
  build/fusec examples/first/model.fus --arch "$arch" -o $out/kernel.cu
  nvcc -arch="$arch" -O3 -I$out examples/first/main.c $out/kernel.cu -o $out/first
else
  echo "No GPU found: building for the emulator"
  build/fusec examples/first/model.fus -o $out/kernel.cu
  eval "emulator=($(build/fusec --cpu-flags))"
  cc -std=c11 -Iemulator -I$out -c examples/first/main.c -o $out/main.o
  c++ -std=c++17 -O1 "${emulator[@]}" $out/main.o -x c++ $out/kernel.cu -o $out/first
fi
$out/first
