name: mcplock verify
description: Check that a repository's MCP servers still offer the tools that mcp-tools.lock pins.

inputs:
  working-directory:
    description: The project's folder.
    default: .
  servers:
    description: Only these server ids, one a line.
    default: ""
  skip:
    description: Server ids not to start or contact, one a line.
    default: ""
  config:
    description: Client configs to use instead of those found, one a line.
    default: ""
  lock:
    description: The lock file, if it is not the project's mcp-tools.lock.
    default: ""
  offline:
    description: '"true" to start nothing, for a branch that you do not trust.'
    default: "false"
  timeout:
    description: Seconds allowed for each server.
    default: ""
  cache:
    description: '"false" to restore and save nothing, as a job that holds secrets should.'
    default: "true"
  python:
    description: A Python of version 3.11 or later.
    default: python3

outputs:
  exit-code:
    description: 0 passed, 1 failed, 2 could not check, 3 blocked.
    value: ${{ steps.verify.outputs.exit-code }}

runs:
  using: composite
  steps:
    - name: Install mcplock
      shell: bash
      env:
        INPUT_PYTHON: ${{ inputs.python }}
      run: bash "$GITHUB_ACTION_PATH/scripts/action.sh" install

    - name: Name the cache of archives
      id: key
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        INPUT_SERVERS: ${{ inputs.servers }}
        INPUT_SKIP: ${{ inputs.skip }}
        INPUT_LOCK: ${{ inputs.lock }}
        INPUT_OFFLINE: ${{ inputs.offline }}
        INPUT_CACHE: ${{ inputs.cache }}
      run: bash "$GITHUB_ACTION_PATH/scripts/action.sh" key

    # Only downloads, which npm holds to the lock's hashes whenever it unpacks one.
    - name: Restore the archives
      id: restore
      if: ${{ steps.key.outputs.archives != '' }}
      uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        path: ${{ runner.temp }}/mcplock-npm/_cacache
        key: mcplock-archives-${{ runner.os }}-${{ runner.arch }}-${{ steps.key.outputs.archives }}

    - name: Install the locked releases
      id: releases
      if: ${{ steps.key.outputs.archives != '' }}
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        INPUT_SERVERS: ${{ inputs.servers }}
        INPUT_SKIP: ${{ inputs.skip }}
        INPUT_CONFIG: ${{ inputs.config }}
        INPUT_LOCK: ${{ inputs.lock }}
      run: bash "$GITHUB_ACTION_PATH/scripts/action.sh" releases

    - name: Save the archives
      if: ${{ steps.releases.outputs.complete == 'true' && steps.restore.outputs.cache-hit != 'true' }}
      uses: actions/cache/save@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        path: ${{ runner.temp }}/mcplock-npm/_cacache
        key: mcplock-archives-${{ runner.os }}-${{ runner.arch }}-${{ steps.key.outputs.archives }}

    # Text is hashed again on use and never decides a verdict, so it can be saved after the servers have run.
    - name: Restore the text cache
      if: ${{ inputs.cache == 'true' }}
      uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        path: |
          ${{ runner.temp }}/mcplock-home/cache/text
          ${{ runner.temp }}/mcplock-home/cache/locks
        key: mcplock-text-${{ github.run_id }}-${{ github.run_attempt }}-${{ strategy.job-index }}
        restore-keys: mcplock-text-

    - name: Verify
      id: verify
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        INPUT_SERVERS: ${{ inputs.servers }}
        INPUT_SKIP: ${{ inputs.skip }}
        INPUT_CONFIG: ${{ inputs.config }}
        INPUT_LOCK: ${{ inputs.lock }}
        INPUT_OFFLINE: ${{ inputs.offline }}
        INPUT_TIMEOUT: ${{ inputs.timeout }}
      run: bash "$GITHUB_ACTION_PATH/scripts/action.sh" verify

    - name: Save the text cache
      if: ${{ !cancelled() && inputs.cache == 'true' && inputs.offline != 'true' }}
      uses: actions/cache/save@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        path: |
          ${{ runner.temp }}/mcplock-home/cache/text
          ${{ runner.temp }}/mcplock-home/cache/locks
        key: mcplock-text-${{ github.run_id }}-${{ github.run_attempt }}-${{ strategy.job-index }}
