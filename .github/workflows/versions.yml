# Tests what CI has no time for: each PyTorch version from the wheel, and the builds for Windows and macOS.
name: Versions and systems

on:
  schedule:
    - cron: "43 3 * * 6"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  version:
    strategy:
      fail-fast: false
      matrix:
        torch: ["2.11.0", "2.12.0", "2.13.0", "2.14.0", "2.15.0", "2.16.0"]
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - run: make wheel test-versions TORCH=${{ matrix.torch }}

  system:
    runs-on: ubuntu-24.04
    container: debian:12 # They take sources from Debian's archive.
    timeout-minutes: 90
    steps:
      - run: >-
          apt-get update && apt-get install -y g++ git make python3 python3-pip python3-venv xz-utils
          g++-mingw-w64-x86-64-posix llvm wine wine64 xauth xvfb
      - uses: actions/checkout@v4
      - run: make test-windows test-macos
