#!/usr/bin/env bash
# AArch64 assembly that keeps constants among its code and reaches them by adr, under qemu.
# shellcheck source=tests/real/lib.sh
source "$(dirname "$0")/../../lib.sh"

debian --arch arm64 openssl libssl3 libc6
export OPENSSL_CONF=/dev/null
openssl() { emulate aarch64 "$ROOT/usr/bin/openssl" "$@"; }
train() { seq 100 | openssl sha256; }
work() {
  local key=000102030405060708090a0b0c0d0e0f
  seq 3000 | openssl enc -chacha20 -K $key$key -iv $key | openssl sha3-256
  # With the cryptographic instructions masked, the table-driven assembly runs instead.
  seq 3000 | OPENSSL_armcap=1 openssl enc -aes-128-cbc -K $key -iv $key | OPENSSL_armcap=1 openssl sha512
}
judge "$ROOT/usr/lib/aarch64-linux-gnu/libcrypto.so.3"
