#!/usr/bin/env bash
# Installs the libraries of NVIDIA's driver from conda-forge, for tests/runtime/test_cuda_confinement.py. They need no
# card. The folder is LOWERDECK_TEST_DRIVER, or else one in the user's cache. Needs micromamba.
set -euo pipefail

prefix=${LOWERDECK_TEST_DRIVER:-$HOME/.cache/lowerdeck/cuda-compat}
[ -e "$prefix/cuda-compat/libcuda.so.1" ] || micromamba create -y -q -p "$prefix" -c conda-forge "cuda-compat>=13"
