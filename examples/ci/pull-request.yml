# Copy to .github/workflows/. Give this job no secrets: verifying runs the commands in the branch's configs.
name: MCP lock

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  verify:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@df4cb1c069e1874edd31b4311f1884172cec0e10 # v6.0.3
        with:
          persist-credentials: false
          fetch-depth: 0
      - uses: your-org/mcplock@0000000000000000000000000000000000000000 # your copy of mcplock, at a commit
        with:
          offline: ${{ github.event.pull_request.head.repo.fork == true }}
      - name: Show reviewers the text and the code behind the lock's diff
        if: ${{ !cancelled() && github.event_name == 'pull_request' && !github.event.pull_request.head.repo.fork }}
        env:
          BASE: ${{ github.event.pull_request.base.sha }}
        run: mcplock diff --base "$BASE" --run-base --format markdown >>"$GITHUB_STEP_SUMMARY"
