# Runs every entry, dtype and sample that CI takes only a share of. That takes hours on two cores.
name: Full suite

on:
  schedule:
    - cron: "17 3 * * 1,4"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  full:
    runs-on: ubuntu-24.04
    timeout-minutes: 360
    steps:
      - uses: actions/checkout@v4
      - run: make test-full ARGS=--results=results.jsonl
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: results
          path: results.jsonl
