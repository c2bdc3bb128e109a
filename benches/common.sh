# shellcheck shell=bash
# What the benchmark scripts share.

root=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")
# shellcheck disable=SC2034 # The scripts that source this file use it.
cache=$root/target/benches

die() {
  echo "$0: $*" >&2
  exit 1
}

# need PACKAGE...: installs the Debian or Ubuntu packages that are missing.
need() {
  command -v apt-get >/dev/null || die "this needs Debian or Ubuntu, for these packages: $*"
  dpkg -s "$@" >/dev/null 2>&1 && return
  echo "installing $*" >&2
  local as_root=(env DEBIAN_FRONTEND=noninteractive)
  ((EUID == 0)) || as_root=(sudo "${as_root[@]}")
  "${as_root[@]}" apt-get update -qq >&2
  "${as_root[@]}" apt-get install -y -qq --no-install-recommends "$@" >&2
}

# Builds rbolt and prints its path.
build_rbolt() {
  need gcc libc6-dev
  cargo build --release --locked --manifest-path "$root/Cargo.toml" --target-dir "$root/target" >&2 || exit
  echo "$root/target/release/rbolt"
}
