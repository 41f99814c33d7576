# Copy to .github/workflows/. Spreads many servers over four runners.
name: MCP lock, sharded

on:
  pull_request:

permissions:
  contents: read

jobs:
  verify:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        shard: [0, 1, 2, 3]
    steps:
      - uses: actions/checkout@df4cb1c069e1874edd31b4311f1884172cec0e10 # v6.0.3
        with:
          persist-credentials: false
      # Installs mcplock, and finds what no shard would: an entry without a server, or a server without an entry.
      - uses: your-org/mcplock@0000000000000000000000000000000000000000 # your copy of mcplock, at a commit
        with:
          offline: "true"
      - name: Verify this shard's servers
        env:
          SHARD: ${{ strategy.job-index }}
          SHARDS: ${{ strategy.job-total }}
        run: |
          mcplock verify --offline --format json >"$RUNNER_TEMP/all.json"
          jq -j --argjson shard "$SHARD" --argjson shards "$SHARDS" \
            '[.servers[].server] | unique | to_entries[] | select(.key % $shards == $shard) | .value + "\u0000"' \
            "$RUNNER_TEMP/all.json" >"$RUNNER_TEMP/ids"
          xargs -0 --no-run-if-empty mcplock verify --strict --format github -- <"$RUNNER_TEMP/ids"
