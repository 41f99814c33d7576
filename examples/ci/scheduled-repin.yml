# Copy to .github/workflows/. Opens a pull request when a server has changed.
# A widening is never accepted here: it fails the run, for a person to look at.
name: Re-pin MCP servers

on:
  schedule:
    - cron: "17 6 * * 1"
  workflow_dispatch:

permissions: {}

jobs:
  # Runs the servers, and so holds no token that can write.
  read:
    runs-on: ubuntu-latest
    permissions:
      contents: read
    outputs:
      changed: ${{ steps.pin.outputs.changed }}
    steps:
      - uses: actions/checkout@df4cb1c069e1874edd31b4311f1884172cec0e10 # v6.0.3
        with:
          persist-credentials: false
      - uses: your-org/mcplock@0000000000000000000000000000000000000000 # your copy of mcplock, at a commit
        continue-on-error: true
      - id: pin
        run: |
          code=0
          mcplock pin || code=$?
          if ! git diff --quiet -- mcp-tools.lock; then
            mkdir "$RUNNER_TEMP/repin"
            cp mcp-tools.lock "$RUNNER_TEMP/repin/"
            if [ -d mcp-tools.d ]; then cp -R mcp-tools.d "$RUNNER_TEMP/repin/"; fi
            mcplock diff --base HEAD --offline --format markdown >"$RUNNER_TEMP/repin/report.md"
            echo "changed=true" >>"$GITHUB_OUTPUT"
          fi
          exit "$code"
      - if: ${{ !cancelled() && steps.pin.outputs.changed == 'true' }}
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: repin
          path: ${{ runner.temp }}/repin

  propose:
    needs: read
    if: ${{ !cancelled() && needs.read.outputs.changed == 'true' }}
    runs-on: ubuntu-latest
    permissions:
      contents: write # to push the branch
      pull-requests: write # to open the pull request
    steps:
      - uses: actions/checkout@df4cb1c069e1874edd31b4311f1884172cec0e10 # v6.0.3
        with:
          persist-credentials: false
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: repin
          path: ${{ runner.temp }}/repin
      - env:
          GH_TOKEN: ${{ github.token }}
        run: |
          # A server's code ran where these were made, so nothing is taken but the lock and the native files.
          cp "$RUNNER_TEMP/repin/mcp-tools.lock" .
          git rm -r --quiet --ignore-unmatch mcp-tools.d
          (cd "$RUNNER_TEMP/repin" && find . -type f -regextype posix-extended \
            -regex '\./mcp-tools\.d/[^/.][^/]*/(package(-lock)?\.json|requirements\.(in|txt))' \
            -exec cp --parents --target-directory "$GITHUB_WORKSPACE" {} +)
          git add mcp-tools.lock
          if [ -d mcp-tools.d ]; then git add --force mcp-tools.d; fi
          head -c 60000 "$RUNNER_TEMP/repin/report.md" >"$RUNNER_TEMP/body.md"
          gh auth setup-git
          git switch --create mcplock/repin
          git -c user.name='github-actions[bot]' -c user.email='github-actions[bot]@users.noreply.github.com' \
            commit --message "Re-pin MCP servers"
          git push --force origin mcplock/repin
          gh pr create --head mcplock/repin --title "Re-pin MCP servers" --body-file "$RUNNER_TEMP/body.md" ||
            gh pr edit mcplock/repin --body-file "$RUNNER_TEMP/body.md"
