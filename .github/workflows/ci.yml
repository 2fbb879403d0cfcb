name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:
    inputs:
      build-m1:
        description: Run build-m1 on a hosted Mac, beside the other jobs
        type: choice
        options: ["no", through the canary, to the end]
        default: "no"

permissions:
  contents: read

concurrency:
  # A push must not cancel a build that has run for hours.
  group: ${{ github.workflow }}-${{ github.ref }}-${{ inputs.build-m1 || 'no' }}
  cancel-in-progress: true

defaults:
  run:
    shell: bash

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Allow bubblewrap, in which the test of remote builds runs its worker
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run

  # A hosted Mac may have no usable Metal GPU, so the steps that need one are allowed to fail.
  mac:
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include: # The tests and Nox run once on each kind of Mac.
          - { runner: macos-15, python: "3.8" }
          - { runner: macos-15, python: "3.9", tests: true }
          - { runner: macos-15, python: "3.12" }
          - { runner: macos-15-intel, python: "3.9", tests: true }
    env:
      PYTHON_VERSION: ${{ matrix.python }}
      TFRECIPES_PYTHON: /usr/bin/python3
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: ./run doctor
      - name: Check that the tool runs on Apple's own Python, as on a fresh Mac
        run: |
          ask='import sys; print(sys.version)'
          diff <(/usr/bin/python3 -c "$ask") <(.venv/bin/python -c "$ask")
      - name: Set up, and train on the CPU
        run: ./run setup --no-gpu --python "$PYTHON_VERSION"
      - name: Install and audit the Metal lock, then train on the CPU with the plugin loaded
        run: |
          prefix=$(./run install-metal.install --python "$PYTHON_VERSION" --json | jq -er .prefix)
          echo "METAL_ENV=$prefix" >>"$GITHUB_ENV"
          ./run smoke --env "$prefix" --device cpu
      - name: Train on the GPU with the plugin's fusion off, as it is installed
        continue-on-error: true
        timeout-minutes: 5
        run: ./run smoke --env "$METAL_ENV" --device gpu
      - name: Train on the GPU with the fusion on, where plugins from 1.0 on should fail
        continue-on-error: true
        timeout-minutes: 5
        run: TURN_OFF_REMAPPER=0 ./run smoke --env "$METAL_ENV" --device gpu
      - name: Nox, which fetches the Pythons that are missing
        if: matrix.tests
        run: ./run nox -s smoke-cpu
      - name: Nox on the GPU
        if: matrix.tests
        continue-on-error: true
        timeout-minutes: 10
        run: ./run nox -s smoke-metal
      - if: matrix.tests && !cancelled()
        run: ./run test tests
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: logs-${{ matrix.runner }}-${{ matrix.python }}
          path: ~/Library/Application Support/tfrecipes/logs

  build-m1:
    if: github.event_name == 'workflow_dispatch' && inputs.build-m1 != 'no'
    runs-on: macos-15
    timeout-minutes: 360 # The most that a hosted runner allows.
    env:
      TASK: ${{ inputs.build-m1 == 'to the end' && 'build-m1' || 'build-m1.canary' }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: ./run doctor
      - run: xcodebuild -version
      - name: Build with the selected Xcode, and let Homebrew install what is missing
        timeout-minutes: 345 # This leaves time to keep the logs.
        run: .venv/bin/invoke "$TASK" --yes --output wheels
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: build-m1-logs
          path: ~/Library/Application Support/tfrecipes/logs
      - if: inputs.build-m1 == 'to the end' && !cancelled()
        uses: actions/upload-artifact@v4
        with:
          name: build-m1-wheel
          path: wheels
          if-no-files-found: ignore

  windows:
    runs-on: windows-2025
    timeout-minutes: 45
    defaults:
      run:
        shell: pwsh
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: .\run.cmd doctor
      - run: .\run.cmd setup
      - name: Set up an old release from cmd, with a Python from conda-forge
        shell: cmd
        run: .\run.cmd setup --tf 2.4 --env old
      - run: .\run.cmd test --quick
