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

  minimum-rust:
    runs-on: ubuntu-latest
    container: rust:1.88-bookworm
    steps:
      - uses: actions/checkout@v4
      - run: cargo check --locked -p zk-recipes-cli -p zk-recipes-barrier -p zk-recipes-counter -p zk-recipes-queue -p zk-recipes-testkit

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
