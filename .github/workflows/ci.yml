name: CI
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  checks:
    runs-on: ubuntu-latest
    container:
      image: python:3.11-bookworm # Debian, for its Slurm and Chromium
      options: --init --hostname localhost # the test cluster listens on its host's address
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2 # for the S3 server
        with:
          init-shell: none
      - run: bash .ci/run
