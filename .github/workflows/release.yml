# Builds and checks the wheel for each system. A tag such as v0.1.0 also publishes them on PyPI.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-24.04, windows-2022, macos-15]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 240
    env:
      MACOSX_DEPLOYMENT_TARGET: "14.0" # As PyTorch's wheels.
    steps:
      - uses: actions/checkout@v4
      - name: Compare the tag with the version
        if: github.ref_type == 'tag'
        run: tr -d '\r' < pyproject.toml | grep -Fx "version = \"${GITHUB_REF_NAME#v}\""
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install scikit-build-core cmake ninja
      - if: runner.os == 'Linux'
        run: pip install auditwheel patchelf
      - run: python scripts/build_wheel.py
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.system }}
          path: dist/*.whl
          if-no-files-found: error

  check:
    needs: wheel
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-24.04, windows-2022, macos-15]
        torch: ["2.11.0", "2.16.0"]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 30
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: wheel-${{ matrix.system }}
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install numpy torch==${{ matrix.torch }} ./*.whl
      - run: python -c "import torch_vk"
      - name: Install lavapipe on Linux
        if: runner.os == 'Linux'
        run: sudo apt-get update && sudo apt-get install --yes libvulkan1 mesa-vulkan-drivers
      - name: Install lavapipe on Windows
        if: runner.os == 'Windows'
        uses: jakoch/install-vulkan-sdk-action@v1
        with:
          install_runtime_only: true
          install_lavapipe: true
      - if: runner.os == 'Windows'
        run: echo "TORCH_VK_LOADER=$(cygpath -w "$(find /c/VulkanSDK -path '*x64/vulkan-1.dll' -print -quit)")" >> "$GITHUB_ENV"
      # There is no software driver to be had for a hosted Mac.
      - if: runner.os != 'macOS'
        run: python -m torch_vk check

  publish:
    if: github.ref_type == 'tag'
    needs: check
    runs-on: ubuntu-24.04
    environment: pypi
    permissions:
      id-token: write # For PyPI's trusted publishing, which needs no stored token.
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - uses: pypa/gh-action-pypi-publish@release/v1
