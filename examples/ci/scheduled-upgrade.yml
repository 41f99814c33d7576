# Copy to .github/workflows/. Opens a pull request, with the review, for each locked release that has a newer one.
# A widening is never accepted here: it fails that server's job, for a person to look at.
name: Upgrade MCP servers

on:
  schedule:
    - cron: "47 6 * * 1"
  workflow_dispatch:

permissions: {}

jobs:
  # Runs no server.
  find:
    runs-on: ubuntu-latest
    permissions:
      contents: read
    outputs:
      servers: ${{ steps.outdated.outputs.servers }}
    steps:
      - uses: actions/checkout@df4cb1c069e1874edd31b4311f1884172cec0e10 # v6.0.3
        with:
          persist-credentials: false
      - uses: your-org/mcplock@0000000000000000000000000000000000000000 # your copy of mcplock, at a commit
        continue-on-error: true
        with:
          offline: "true"
          cache: "false"
      - id: outdated
        run: |
          code=0
          mcplock outdated --format json >"$RUNNER_TEMP/outdated.json" || code=$?
          # An id may hold anything, and a slug is safe in the name of a branch or an artifact.
          jq -r '[.servers[]? | select(.outdated) | {id: .server, slug: (.server | gsub("(?<c>[^A-Za-z0-9-])";
            "_\(.c | explode[0])_"))}] | select(length > 0) | "servers=\(tojson)"' \
            "$RUNNER_TEMP/outdated.json" >>"$GITHUB_OUTPUT"
          exit "$code"

  # Runs code that nobody has reviewed, and so holds no secret and no token that can write.
  review:
    needs: find
    if: ${{ !cancelled() && needs.find.outputs.servers != '' }}
    runs-on: ubuntu-latest
    permissions:
      contents: read
    strategy:
      fail-fast: false
      matrix:
        server: ${{ fromJSON(needs.find.outputs.servers) }}
    steps:
      - uses: actions/checkout@df4cb1c069e1874edd31b4311f1884172cec0e10 # v6.0.3
        with:
          persist-credentials: false
      # Starts the locked release, which gives the review its old text.
      - uses: your-org/mcplock@0000000000000000000000000000000000000000 # your copy of mcplock, at a commit
        continue-on-error: true
        with:
          servers: ${{ matrix.server.id }}
          cache: "false"
      - env:
          SERVER: ${{ matrix.server.id }}
        run: |
          mkdir "$RUNNER_TEMP/upgrade"
          # The token comes first, so that a release which appears meanwhile is not pinned unseen.
          mcplock diff --upgrade --yes --format json -- "$SERVER" >"$RUNNER_TEMP/diff.json"
          mcplock diff --upgrade --yes --format markdown -- "$SERVER" >"$RUNNER_TEMP/upgrade/review.md"
          cat "$RUNNER_TEMP/upgrade/review.md" >>"$GITHUB_STEP_SUMMARY"
          mcplock pin --upgrade --expect "$(jq -r .token "$RUNNER_TEMP/diff.json")" -- "$SERVER"
          cp mcp-tools.lock "$RUNNER_TEMP/upgrade/"
          if [ -d mcp-tools.d ]; then cp -R mcp-tools.d "$RUNNER_TEMP/upgrade/"; fi
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: upgrade-${{ matrix.server.slug }}
          path: ${{ runner.temp }}/upgrade

  # Starts nothing.
  propose:
    needs: [find, review]
    if: ${{ !cancelled() && needs.find.outputs.servers != '' }}
    runs-on: ubuntu-latest
    permissions:
      contents: write # to push the branch
      pull-requests: write # to open the pull request
    strategy:
      fail-fast: false
      matrix:
        server: ${{ fromJSON(needs.find.outputs.servers) }}
    steps:
      - uses: actions/checkout@df4cb1c069e1874edd31b4311f1884172cec0e10 # v6.0.3
        with:
          persist-credentials: false
      # There is none for a server whose review failed.
      - id: download
        continue-on-error: true
        uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: upgrade-${{ matrix.server.slug }}
          path: ${{ runner.temp }}/upgrade
      - if: ${{ steps.download.outcome == 'success' }}
        env:
          GH_TOKEN: ${{ github.token }}
          BRANCH: mcplock/upgrade-${{ matrix.server.slug }}
          TITLE: Upgrade the MCP server ${{ matrix.server.id }}
        run: |
          # A server's code ran where these were made, so nothing is taken but the lock and the native files.
          cp "$RUNNER_TEMP/upgrade/mcp-tools.lock" .
          git rm -r --quiet --ignore-unmatch mcp-tools.d
          (cd "$RUNNER_TEMP/upgrade" && find . -type f -regextype posix-extended \
            -regex '\./mcp-tools\.d/[^/.][^/]*/(package(-lock)?\.json|requirements\.(in|txt))' \
            -exec cp --parents --target-directory "$GITHUB_WORKSPACE" {} +)
          git add mcp-tools.lock
          if [ -d mcp-tools.d ]; then git add --force mcp-tools.d; fi
          head -c 60000 "$RUNNER_TEMP/upgrade/review.md" >"$RUNNER_TEMP/body.md"
          gh auth setup-git
          git switch --create "$BRANCH"
          git -c user.name='github-actions[bot]' -c user.email='github-actions[bot]@users.noreply.github.com' \
            commit --message "$TITLE"
          git push --force origin "$BRANCH"
          gh pr create --head "$BRANCH" --title "$TITLE" --body-file "$RUNNER_TEMP/body.md" ||
            gh pr edit "$BRANCH" --body-file "$RUNNER_TEMP/body.md"
