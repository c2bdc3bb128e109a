# shellcheck shell=bash
# Sourced by every entry, which `run` starts in an empty scratch folder as `entry.sh TOOL FLAG...`.
# An entry fetches its packages, defines `train` and `work` to print something deterministic, and calls `judge`.
set -uo pipefail
ulimit -c 0
export LC_ALL=C

TOOL=$1
EXTRA_FLAGS=("${@:2}")
SRC=$(dirname "$(realpath "$0")") # The entry's own folder.
SCRATCH=$(pwd -P)
ROOT=$SCRATCH/root # A copy of the unpacked packages.
LIBRARIES=''       # The library path into ROOT.

# Every function that can move does, in random order and cut into random fragments.
SHUFFLE=(-lite=0 -reorder-blocks=reverse -reorder-functions=random -split-functions -split-strategy=randomN)
# Seconds after which `train` or `work` counts as hung. Each takes a few at most, even under qemu.
TIME_LIMIT=60

# shellcheck source=tests/real/fetch.sh
source "$(dirname "${BASH_SOURCE[0]}")/fetch.sh"

fail() {
  echo "$*"
  exit 1
}

# telling_line LOG: prints the line that best explains a failure.
telling_line() {
  { grep -aiE -m1 '^E:|error|fatal|panic' "$1" || tail -n1 "$1"; } | cut -c1-200
}

# prepare COMMAND...: a step that does not depend on rbolt.
prepare() {
  "$@" >prepare.log 2>&1 || fail "cannot prepare, since $1 failed: $(telling_line prepare.log)"
}

# launch COMMAND...: runs an x86-64 program with ROOT's libraries.
launch() {
  LD_LIBRARY_PATH=$LIBRARIES "$@"
}

# emulate ARCH PROGRAM ARGUMENT...: runs a foreign program under qemu, with ROOT's loader and libraries.
emulate() {
  "qemu-$1" -L "$ROOT" -E "LD_LIBRARY_PATH=$ROOT/usr/lib/$1-linux-gnu:$ROOT/lib/$1-linux-gnu" "${@:2}"
}

# Writes ./job, so that `./job train` and `./job work` run in a process of their own, here or later by hand.
# A job sees the entry's functions and exported variables, and stops at the first command that fails.
write_job_script() {
  {
    echo '#!/usr/bin/env bash'
    declare -p ROOT LIBRARIES SRC SCRATCH
    diff --unchanged-line-format= --old-line-format= --new-line-format=%L <(echo "$INHERITED") <(export -p)
    declare -f
    cat <<'END'
set -euo pipefail
export HOME=$SCRATCH TMPDIR=$SCRATCH LC_ALL=C
cd "$SCRATCH"
"$@"
END
  } >job
  chmod +x job
}
INHERITED=$(export -p)

# attempt JOB MODE: runs `train` or `work`, and records its output and exit status in MODE.JOB.
attempt() {
  # The braces keep the shell's own report of a fatal signal out of the suite's output.
  { timeout -k 5 $TIME_LIMIT ./job "$1" >"$2.$1"; } 2>"$2.$1.errors"
  printf '\nstatus %s\n' $? >>"$2.$1"
}

# compare JOB MODE: fails unless the rewritten files give the original's output and exit status.
compare() {
  local status
  attempt "$1" "$2"
  cmp -s "original.$1" "$2.$1" && return
  status=$(tail -n1 "$2.$1")
  [[ $status != 'status 0' ]] || fail "$1 prints something else"
  [[ $status != 'status 124' ]] || fail "$1 hangs"
  fail "$1 ends with $status"
}

# try_mode MODE: puts a rewritten copy in each target's place, runs the jobs, and prints how many functions moved.
try_mode() {
  local mode=$1 target name flags moved total=0
  for target in "${targets[@]}"; do
    name=${target##*/}
    case $mode in
      instrument) flags=(-instrument -instrumentation-continuous "-instrumentation-file=$SCRATCH/$name.counts") ;;
      optimize) flags=(-O -verify "-data=$name.profile") ;;
      shuffle) flags=("${SHUFFLE[@]}") ;;
    esac
    if [[ $mode == optimize && ! -e $name.profile ]]; then
      fail "training left no profile of $name"
    fi
    "$TOOL" "$name.original" -o "$name.$mode" "-json=$name.$mode.json" "${flags[@]}" "${EXTRA_FLAGS[@]}" \
      >"$name.$mode.log" 2>&1 || fail "$name was refused: $(telling_line "$name.$mode.log")"
    prepare ln -f "$name.$mode" "$target"
    moved=$(jq -e .moved "$name.$mode.json") || fail "the report on $name does not say how many functions moved"
    if [[ ! -v may_stay[$name] ]]; then
      ((moved > 0)) || fail "no function of $name moved"
      if [[ $mode == optimize ]]; then
        jq -e '.profile.counts > 0' "$name.$mode.json" >/dev/null || fail "training counted nothing in $name"
      fi
    fi
    total=$((total + moved))
  done
  if [[ $mode == instrument ]]; then
    # The profile holds only `train`, so that `work` also runs through code that was laid out as cold.
    trap keep_profiles EXIT
    compare train instrument
    keep_profiles
    trap - EXIT
  fi
  compare work "$mode"
  echo "$total"
}

keep_profiles() {
  local counts
  for counts in *.counts; do
    [[ ! -e $counts ]] || cp "$counts" "${counts%.counts}.profile"
  done
}

# judge [FILE...] [--may-stay FILE...]: rewrites the files in each mode, and gives the entry's verdict.
# In every mode some function of each file must move, and training must run some of them.
# Files after --may-stay are exempt, because it can be right to leave all of their hot code where it is.
judge() {
  local targets=() exempt=false file job mode result moved=() faults=''
  local -A may_stay=()
  for file; do
    [[ $file == --may-stay ]] && exempt=true && continue
    [[ -f $file ]] || fail "$file is missing"
    file=$(realpath "$file")
    [[ $file == "$SCRATCH"/* ]] || fail "$file is not a copy in the scratch folder"
    prepare ln "$file" "${file##*/}.original"
    targets+=("$file")
    if $exempt; then
      may_stay[${file##*/}]=true
    fi
  done

  write_job_script
  for job in train work; do
    attempt $job original
    [[ $(tail -n1 original.$job) == 'status 0' ]] || fail "the original fails in $job: $(telling_line original.$job.errors)"
  done

  for mode in instrument optimize shuffle; do
    if result=$(try_mode $mode); then
      moved+=("$result")
    else
      faults+="$mode: $result; "
    fi
  done
  [[ -z $faults ]] || fail "${faults%; }"
  echo "moved ${moved[0]} functions to instrument, ${moved[1]} to optimize, ${moved[2]} to shuffle"
}
