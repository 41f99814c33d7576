#!/usr/bin/env bash
# The steps of action.yml. Inputs arrive as INPUT_* variables and are only ever quoted words.
set -euo pipefail

venv="$RUNNER_TEMP/mcplock-venv"
bin="$venv/bin" exe=
if [[ "${RUNNER_OS:-}" == Windows ]]; then bin="$venv/Scripts" exe=.exe; fi
export MCPLOCK_HOME="$RUNNER_TEMP/mcplock-home"

install() {
  # -I keeps modules in the checked-out branch from standing in for venv or pip.
  "${INPUT_PYTHON:-python3}" -I -m venv "$venv"
  "$bin/python$exe" -I -m pip install --quiet --disable-pip-version-check "$GITHUB_ACTION_PATH"
  mkdir -p "$MCPLOCK_HOME/cache" "$venv/only"
  # For later steps. Only mcplock goes on the PATH, so that servers keep the Python they had.
  cp "$bin/mcplock$exe" "$venv/only/"
  echo "$venv/only" >>"$GITHUB_PATH"
  echo "MCPLOCK_HOME=$MCPLOCK_HOME" >>"$GITHUB_ENV"
}

# add_lines PREFIX TEXT: one argument for each line that is not empty.
add_lines() {
  local line
  while read -r line; do
    if [[ -n "$line" ]]; then arguments+=("$1$line"); fi
  done <<<"$2"
}

# is_true NAME VALUE
is_true() {
  if [[ "$2" != true && "$2" != false ]]; then echo "error: the $1 input must be \"true\" or \"false\"" >&2 && exit 2; fi
  [[ "$2" == true ]]
}

installs() {
  "$bin/python$exe" -I "$GITHUB_ACTION_PATH/scripts/action_installs.py" "$1"
}

# The key is empty where no archives are to be cached.
key() {
  local key=
  if is_true cache "$INPUT_CACHE" && ! is_true offline "$INPUT_OFFLINE"; then key=$(installs key); fi
  echo "archives=$key" >>"$GITHUB_OUTPUT"
}

# A failure is for `verify` to report, and nothing is saved after one.
releases() {
  arguments=(install)
  add_lines --config= "${INPUT_CONFIG:-}"
  add_lines --lock= "${INPUT_LOCK:-}"
  arguments+=(--)
  add_lines "" "$(installs ids)"
  unset NPM_CONFIG_CACHE
  export npm_config_cache="$RUNNER_TEMP/mcplock-npm" npm_config_prefer_offline=true
  # npm begins to unpack an archive before it knows that the hash is wrong, and may then fail. This drops such a one.
  (cd "$RUNNER_TEMP" && npm cache verify >/dev/null) || rm -rf "$npm_config_cache"
  if "$bin/mcplock$exe" "${arguments[@]}"; then echo "complete=true" >>"$GITHUB_OUTPUT"; fi
}

verify() {
  arguments=(verify --strict --format github)
  if is_true offline "${INPUT_OFFLINE:-false}"; then arguments+=(--offline); fi
  add_lines --skip= "${INPUT_SKIP:-}"
  add_lines --config= "${INPUT_CONFIG:-}"
  add_lines --lock= "${INPUT_LOCK:-}"
  add_lines --timeout= "${INPUT_TIMEOUT:-}"
  arguments+=(--)
  add_lines "" "${INPUT_SERVERS:-}"

  local code=0
  "$bin/mcplock$exe" "${arguments[@]}" || code=$?
  echo "exit-code=$code" >>"$GITHUB_OUTPUT"
  exit "$code"
}

case "${1:-}" in
  install | key | releases | verify) "$1" ;;
  *) echo "usage: action.sh install|key|releases|verify" >&2 && exit 2 ;;
esac
