#!/bin/bash
# Runs clang-tidy on the C++ files that match the arguments, or on all of them. `make lint` calls this.
# It needs a build folder of its own, because it cannot read another compiler's precompiled headers.
set -euo pipefail
cd "$(dirname "$0")/.."
bin=$PWD/build/env/bin

"$bin/cmake" -S . -B build/tidy -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Release -DPython_EXECUTABLE="$bin/python" \
  -DCMAKE_MAKE_PROGRAM="$bin/ninja" -DCMAKE_CXX_COMPILER="$bin/clang++-22" -DCMAKE_CXX_COMPILER_LAUNCHER=
# Just these two commands: building their targets would compile the runtime first.
(cd build/tidy && "$bin/ninja" -t commands -s CMakeFiles/{runtime,torch_vk}.dir/cmake_pch.hxx.pch | sh -e)
"$bin/python" "$bin/run-clang-tidy" -clang-tidy-binary "$bin/clang-tidy" -p build/tidy -quiet -hide-progress \
  -source-filter '(?!.*/build/tidy/)' "$@"
