# Add to .gitlab-ci.yml. Use an image that has your servers' launchers, and expose no secrets to this job.
mcp-lock:
  image: python:3.13
  variables:
    MCPLOCK_SOURCE: git+https://git.example.com/your-org/mcplock@0000000000000000000000000000000000000000
    MCPLOCK_HOME: $CI_PROJECT_DIR/.mcplock-home
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  cache:
    key: mcplock-text
    when: always
    paths: # Never the installs: no hash of the lock checks what is unpacked.
      - .mcplock-home/cache/text
      - .mcplock-home/cache/locks
  script:
    - pip install --quiet "$MCPLOCK_SOURCE"
    - mcplock verify --strict --format markdown --output mcplock-report.md
  artifacts:
    when: always
    expose_as: MCP lock report
    paths:
      - mcplock-report.md
