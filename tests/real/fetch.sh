# shellcheck shell=bash
# Unpacks packages into the cache, and copies them to ROOT, where their files may be replaced. Nothing is installed.

CACHE=$(realpath -m "${RBOLT_CACHE:-$HOME/.cache/rbolt-bench}")/real

# Debian removes a package's old version when it is updated, so lists older than this many minutes are fetched again.
LIST_LIFETIME=600

# debian [--suite SUITE] [--arch ARCH] PACKAGE...: exactly these packages, by default Debian 12's for x86-64.
# Dependencies are not followed. An x86-64 entry takes the libraries of a minimal Debian system from this machine.
debian() {
  local suite=bookworm arch=amd64
  [[ $1 == --suite ]] && suite=$2 && shift 2
  [[ $1 == --arch ]] && arch=$2 && shift 2
  fetch unpack_debian "$suite" "$arch" "$@"
  LIBRARIES=$ROOT/usr/lib/x86_64-linux-gnu:$ROOT/lib/x86_64-linux-gnu:$ROOT/usr/lib
}

# conda [--no-deps] PACKAGE=VERSION...: an environment of conda-forge's packages.
# shellcheck disable=SC2034 # `launch` uses LIBRARIES.
conda() {
  fetch unpack_conda "$@"
  LIBRARIES=$ROOT/lib
}

# fetch UNPACK ARGUMENT...: calls `UNPACK FOLDER ARGUMENT...` unless the cache has its result, and copies that to ROOT.
fetch() {
  local folder
  folder=$CACHE/$(basename "$SRC")-$(sha256sum <<<"$*" | cut -c1-8)
  prepare mkdir -p "$CACHE"
  if [[ ! -e $folder.ready ]]; then
    (
      flock 9 || exit
      # Another run may have fetched it while this one waited.
      [[ -e $folder.ready ]] && exit
      rm -rf "$folder" && "$1" "$folder" "${@:2}" && touch "$folder.ready"
    ) 9>"$folder.lock" >fetch.log 2>&1 || fail "cannot fetch the packages: $(telling_line fetch.log)"
  fi
  # Hard links make the copy cheap. They are safe because a rewritten file is put in place by renaming it.
  if [[ $(stat -c %d "$folder") == "$(stat -c %d .)" ]]; then
    prepare cp -al "$folder" "$ROOT"
  else
    prepare cp -a "$folder" "$ROOT"
  fi
}

unpack_conda() {
  micromamba create -qy -r "$CACHE/mamba" -p "$1" --override-channels -c conda-forge "${@:2}"
}

# Prints the address of the archive that this machine's own Debian release comes from.
debian_mirror() {
  local release
  grep -qx ID=debian /etc/os-release || return
  release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
  # shellcheck disable=SC2016 # apt expands the field.
  apt-get indextargets --no-release-info --format '$(REPO_URI)' "Release: $release" 'Component: main' | sed -n 1p
}

# debian_apt KIND SUITE ARCH ARGUMENT...: runs apt-get in ./downloads. KIND is `deb`, or `deb-src` for sources.
# It has package lists of its own, so the machine's apt state is untouched.
debian_apt() {
  local kind=$1 suite=$2 arch=$3 state=$CACHE/apt/$1-$2-$3 mirror
  local apt=(apt-get -qq "-oAPT::Architecture=$arch" "-oAPT::Architectures=$arch" "-oAPT::Sandbox::User=$(id -un)"
    "-oDir::Etc::SourceList=$state/sources.list" -oDir::Etc::SourceParts=/dev/null -oDir::State::status=/dev/null
    "-oDir::State::Lists=$state/lists" "-oDir::Cache=$state/cache" -oDir::Cache::pkgcache=pkgcache.bin
    -oAcquire::GzipIndexes=false)
  mkdir -p "$state/lists/partial" "$state/cache" downloads || return
  (
    flock 9 || exit
    if [[ -z $(find "$state" -maxdepth 1 -name updated -mmin -$LIST_LIFETIME) ]]; then
      mirror=${RBOLT_DEBIAN_MIRROR:-$(debian_mirror)}
      if [[ -z $mirror ]]; then
        echo "error: apt's sources name no Debian mirror, so set RBOLT_DEBIAN_MIRROR to one"
        exit 1
      fi
      echo "$kind [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main" >"$state/sources.list"
      "${apt[@]}" update --error-on=any && touch "$state/updated" || exit
    fi
    env -C downloads "${apt[@]}" "${@:4}"
  ) 9>"$state/lock"
}

# unpack_debian FOLDER SUITE ARCH PACKAGE...
unpack_debian() {
  local package
  mkdir "$1" && debian_apt deb "$2" "$3" download "${@:4}" || return
  for package in downloads/*.deb; do
    dpkg-deb -x "$package" "$1" || return
  done
}
