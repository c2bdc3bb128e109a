#!/usr/bin/env bash
# The FIPS provider checks its own file, and its assembly keeps tables of constants among the code.
# shellcheck source=tests/real/lib.sh
source "$(dirname "$0")/../../lib.sh"

debian --suite trixie openssl libssl3t64 openssl-provider-fips libc6 zlib1g libzstd1
lib=$ROOT/usr/lib/x86_64-linux-gnu
export OPENSSL_MODULES=$lib/ossl-modules OPENSSL_CONF=/dev/null
cat >fips.cnf <<END
openssl_conf = start
.include $SCRATCH/module.cnf
[start]
providers = providers
[providers]
fips = fips_sect
base = base
[base]
activate = 1
END
# Debian 13's programs need its own C library.
openssl() { launch "$ROOT/usr/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2" "$ROOT/usr/bin/openssl" "$@"; }
# Installing runs the self-tests, and records the checksum that the provider compares with its file at each start.
train() { openssl fipsinstall -module "$OPENSSL_MODULES/fips.so" -out module.cnf 2>&1; }
work() {
  train
  local key=000102030405060708090a0b0c0d0e0f
  seq 20000 | OPENSSL_CONF=fips.cnf openssl enc -aes-128-ctr -K $key -iv $key | OPENSSL_CONF=fips.cnf openssl sha3-256
  # With every optional instruction set masked, the plainest assembly runs instead.
  seq 20000 | OPENSSL_ia32cap=0:0 openssl enc -aes-128-cbc -K $key -iv $key | OPENSSL_ia32cap=0:0 openssl sha512
  seq 20000 | openssl enc -chacha20 -K $key$key -iv $key | openssl sha256
}
judge "$OPENSSL_MODULES/fips.so" "$lib/libcrypto.so.3"
