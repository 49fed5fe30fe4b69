# Builds and tests a wheel for each supported PyTorch. A tag such as v0.1.0 also attaches them to a draft release.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        torch: ["2.11.0", "2.12.0", "2.13.0", "2.14.0", "2.15.0", "2.16.0"]
    runs-on: ubuntu-24.04
    # A wheel needs about the glibc that it was built with, so this is older than the runner's system.
    container: debian:12
    timeout-minutes: 60
    steps:
      - name: Install the compiler, and a driver for the test
        run: |
          apt-get update
          apt-get install --yes --no-install-recommends ca-certificates g++ git make python3 python3-pip python3-venv \
            libvulkan1 mesa-vulkan-drivers
      - uses: actions/checkout@v4
      - name: Compare the tag with the version
        if: github.ref_type == 'tag'
        run: grep --fixed-strings --line-regexp "version = \"${GITHUB_REF_NAME#v}\"" pyproject.toml
      - run: make wheel TORCH=${{ matrix.torch }}
      - name: Test the wheel outside the checkout
        working-directory: /tmp
        run: |
          python3 -m venv user
          user/bin/pip install --no-cache-dir numpy torch==${{ matrix.torch }} "$GITHUB_WORKSPACE"/dist/*.whl
          user/bin/python -m torch_vk check
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-torch-${{ matrix.torch }}
          path: dist/*.whl
          if-no-files-found: error

  release:
    if: github.ref_type == 'tag'
    needs: wheel
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" dist/*.whl --draft --verify-tag --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
