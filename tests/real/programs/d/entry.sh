#!/usr/bin/env bash
# D's runtime reads exception tables with a personality routine of its own, and scans stacks for its collector.
# shellcheck source=tests/real/lib.sh
source "$(dirname "$0")/../../lib.sh"

debian dub libgphobos3
# dub, the package manager, is a D program. Converting a recipe reads only local files, and throws at a faulty one.
convert() {
  rm -rf recipe
  mkdir recipe
  echo "$1" >recipe/dub.json
  launch "$ROOT/usr/bin/dub" convert --skip-registry=all --root=recipe --format=sdl --stdout 2>&1
}
train() { convert '{"name": "good", "authors": ["a", "b"]}'; }
work() {
  train
  convert '{"name": [1, ' || (($? == 2))
}
judge "$ROOT/usr/bin/dub" "$ROOT/usr/lib/x86_64-linux-gnu/libgphobos.so.3"
