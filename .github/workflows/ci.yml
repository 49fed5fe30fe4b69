name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-24.04
    container: debian:12 # `make test-compilers` takes Mesa from Debian's archive.
    timeout-minutes: 60
    steps:
      - run: apt-get update && apt-get install -y g++ git make python3 python3-pip python3-venv xz-utils
      - uses: actions/checkout@v4
      - run: .ci/run
