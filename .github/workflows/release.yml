name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          # An old glibc, so that the binaries run on more systems.
          - { os: ubuntu-22.04, name: linux-x86_64 }
          - { os: macos-latest, name: macos-arm64 }
          - { os: windows-latest, name: windows-x86_64, suffix: .exe }
    runs-on: ${{ matrix.os }}
    defaults:
      run:
        shell: bash
    env:
      NAME: lockstep-${{ matrix.name }}
      SUFFIX: ${{ matrix.suffix }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install stable --profile minimal
      # One at a time, so that the command does not get the window's features.
      - run: cargo +stable build --release --locked -p lockstep-cli
      - run: cargo +stable build --release --locked -p lockstep-chat
      - run: target/release/lockstep run tests/fixtures/llama Hello --device cpu --max-tokens 8
      - name: Pack
        run: |
          mkdir "$NAME"
          cp "target/release/lockstep$SUFFIX" "target/release/lockstep-chat$SUFFIX" README.md LICENSE-* "$NAME"
          if [[ -n "$SUFFIX" ]]; then 7z a "$NAME.zip" "$NAME"; else tar -czf "$NAME.tar.gz" "$NAME"; fi
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.name }}
          path: lockstep-*.*

  publish:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: sha256sum lockstep-* >SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --draft --repo "$GITHUB_REPOSITORY" lockstep-* SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
