name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 5 * * 1"

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    # Debian packages the servers and the Curator that the tests run against.
    container:
      image: rust:1.95-bookworm
      options: --init
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - run: rustup component add clippy rustfmt
      - run: .ci/run

  # These two are slow to build, so .ci/run leaves them out.
  kerberos-and-tonic:
    runs-on: ubuntu-latest
    container:
      image: rust:1.95-bookworm
      options: --init
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: scripts/test-kerberos
      - run: scripts/test --features zk-recipes-tests/tonic --test tonic

  last-release:
    runs-on: ubuntu-latest
    container:
      image: rust:1.95-bookworm
      options: --init
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - run: git config --global --add safe.directory "$PWD"
      - run: scripts/test-release
      - run: scripts/check-api

  minimum-rust:
    runs-on: ubuntu-latest
    container: rust:1.88-bookworm
    steps:
      - uses: actions/checkout@v4
      - shell: bash
        run: |
          source scripts/lib.sh
          cargo check --locked --workspace --features "$FEATURES" --exclude zk-recipes-bench --exclude zk-recipes-examples --exclude zk-recipes-tests

  lowest-dependencies:
    runs-on: ubuntu-latest
    container: rust:1.95-bookworm
    steps:
      - uses: actions/checkout@v4
      - run: scripts/check-versions

  # The tests that need real servers, and zkr's, want Debian. The simulator needs only Rust.
  other-systems:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: cargo build --locked -p zk-recipes --features backoff,barrier,blocking,counter,gzip,metrics,queue,sasl,schedule,serde,shard,tls,tower
      - run: cargo test --locked -p zk-recipes-sim
      - if: runner.os == 'macOS'
        run: cargo build --locked -p zk-recipes-cli -p zk-recipes-testkit

  fuzz:
    if: github.event_name == 'schedule'
    runs-on: ubuntu-latest
    container: rust:1.95-bookworm
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - run: scripts/fuzz 180

  # What users get: the newest versions that our requirements allow, and not those of Cargo.lock.
  newest-dependencies:
    runs-on: ubuntu-latest
    container:
      image: rust:bookworm
      options: --init
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - run: cargo update
      - run: scripts/test

  advisories:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: EmbarkStudios/cargo-deny-action@v2
        with:
          command: check advisories
