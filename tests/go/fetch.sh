# shellcheck shell=bash
# What the scripts that run Go's tools share.

cache=${RBOLT_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/rbolt-bench}/go-toolchains
# The user's own settings would change what the tools do and print.
export XDG_CONFIG_HOME=$cache/config

# fetch FOLDER PACKAGE=VERSION: installs conda-forge's package in that folder, unless that has been done.
fetch() {
  [[ -e $1.ready ]] && return
  if ! command -v micromamba >/dev/null; then
    echo "$0: micromamba is needed to fetch $2. Install it with: bash <(curl -L https://micro.mamba.pm)" >&2
    exit 1
  fi
  # Without this, the tools keep usage counters and start a process to upload them.
  mkdir -p "$XDG_CONFIG_HOME/go/telemetry"
  echo off >"$XDG_CONFIG_HOME/go/telemetry/mode"
  (
    flock 9
    [[ -e $1.ready ]] && exit
    rm -rf "$1"
    micromamba create -qy -r "$cache/mamba" -p "$1" --override-channels -c conda-forge "$2" >&2
    touch "$1.ready"
  ) 9>"$cache/lock"
}
