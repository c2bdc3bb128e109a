#!/usr/bin/env bash
# Hand-written vector assembly with private calling conventions, computed jumps and no unwind information.
# shellcheck source=tests/real/lib.sh
source "$(dirname "$0")/../../lib.sh"

conda --no-deps 'x264=1!164.3095'
# Twelve frames of 128x96 pixels. Any bytes are a valid picture, and these repeat enough for motion search to matter.
seq 100000 | head -c $((12 * 128 * 96 * 3 / 2)) >frames.yuv
encode() { launch "$ROOT/bin/x264" --quiet --no-progress --threads 1 --input-res 128x96 -o - "$@" frames.yuv | sha256sum; }
train() { encode --preset veryfast; }
work() {
  encode --preset slower
  encode --asm SSE2
  encode --asm SSSE3 --output-depth 10
}
judge "$ROOT/bin/x264"
