name: conformance

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:
    inputs:
      accept:
        description: Make this run the GPU's baseline
        type: boolean
      force:
        description: Accept it even if it lacks cases or most of them fail
        type: boolean

permissions:
  contents: read

jobs:
  simulator:
    if: github.event_name != 'schedule'
    runs-on: ubuntu-latest
    container: debian:12
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - name: Run the quick level
        run: scripts/run.sh --impl cuda-sim --json report.json --junit junit.xml
      - name: Compare with the baseline
        if: ${{ !cancelled() }}
        run: build/moe-conform compare results/cuda-sim.json report.json --same-inputs --markdown "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: simulator
          path: |
            report.json
            junit.xml

  # Never for a pull request, whose code a self-hosted machine should not run.
  gpu:
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 720
    concurrency: gpu # two jobs on one GPU would spoil each other's timings
    steps:
      - uses: actions/checkout@v4
      - name: Run the nightly gate
        env:
          BASELINES: ${{ vars.MOE_CONFORM_BASELINES }}
          ACCEPT: ${{ inputs.accept && 'yes' || '' }}
          FORCE: ${{ inputs.force && 'yes' || '' }}
        # Baselines live outside the checkout, which is cleaned for every job.
        run: |
          exec scripts/nightly.sh --baseline-dir "${BASELINES:-$HOME/moe-conform-baselines}" \
            ${ACCEPT:+--accept} ${FORCE:+--force}
      - name: Show the comparison
        if: ${{ !cancelled() && hashFiles('nightly-results/comparison.md') != '' }}
        run: cat nightly-results/comparison.md >>"$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: gpu
          path: nightly-results
