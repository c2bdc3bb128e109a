name: Optimize with rbolt
description: Trains, optimizes and verifies an ELF program, and keeps the profile and the report.
inputs:
  binary:
    description: The linker's output. Link with -Wl,--emit-relocs for the best result.
    required: true
  output:
    description: Where the result goes. By default it replaces the binary.
  train:
    description: Shell commands to train with, in which {} is the program.
  profile:
    description: A stored profile, in place of a training command.
  min-coverage:
    description: Fail if less than this percentage of the profile can be used.
    default: "90"
  max-stale:
    description: Fail if more than this percentage of the profile is for code that has changed.
    default: "20"
  flags:
    description: More flags for rbolt, separated by blanks.
  artifact:
    description: >-
      The name that the profile and the report are kept under, which no other artifact of the workflow run may have.
      The default is rbolt-results, or in a matrix rbolt-results-JOB-INDEX.
    default: ${{ strategy.job-total > 1 && format('rbolt-results-{0}-{1}', github.job, strategy.job-index) || 'rbolt-results' }}
runs:
  using: composite
  steps:
    - name: Install rbolt
      shell: bash
      run: command -v rbolt || cargo install --locked --path "$GITHUB_ACTION_PATH/../.."
    - name: Optimize
      shell: bash
      run: '"$GITHUB_ACTION_PATH/optimize"'
      env:
        BINARY: ${{ inputs.binary }}
        OUTPUT: ${{ inputs.output }}
        TRAIN: ${{ inputs.train }}
        PROFILE: ${{ inputs.profile }}
        MIN_COVERAGE: ${{ inputs.min-coverage }}
        MAX_STALE: ${{ inputs.max-stale }}
        FLAGS: ${{ inputs.flags }}
        RESULTS: ${{ runner.temp }}/${{ inputs.artifact }}
    - name: Keep the profile and the report
      if: ${{ !cancelled() }}
      uses: actions/upload-artifact@v4
      with:
        name: ${{ inputs.artifact }}
        path: ${{ runner.temp }}/${{ inputs.artifact }}
