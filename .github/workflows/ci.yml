name: CI

on: [push, pull_request]

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    container: debian:bookworm
    timeout-minutes: 45
    steps:
      - run: apt-get update && apt-get install -y --no-install-recommends ca-certificates curl bzip2 git make
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory "$PWD"
      # The tests take PostgreSQL's other major versions from conda-forge.
      - uses: mamba-org/setup-micromamba@v2
      - run: .ci/run
      - run: make dist deb
      - uses: actions/upload-artifact@v4
        with:
          name: packages
          path: |
            build/*.zip
            build/*.deb
      - uses: actions/upload-artifact@v4
        if: failure()
        with:
          name: logs
          path: log/
