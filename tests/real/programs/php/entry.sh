#!/usr/bin/env bash
# Opcache's JIT jumps to handlers inside the interpreter, which keeps its state in fixed registers.
# shellcheck source=tests/real/lib.sh
source "$(dirname "$0")/../../lib.sh"

debian php8.2-cli php8.2-opcache libargon2-1 libsodium23 libxml2 libicu72 libssl3
php() {
  launch "$ROOT/usr/bin/php8.2" -n -d "zend_extension=$ROOT/usr/lib/php/20220829/opcache.so" -d opcache.enable_cli=1 \
    -d opcache.file_update_protection=0 -d "opcache.lockfile_path=$SCRATCH" -d opcache.jit_buffer_size=8M "$@"
}
train() { php -d opcache.jit=off "$SRC/work.php"; }
work() {
  php -d opcache.jit=tracing "$SRC/work.php"
  php -d opcache.jit=function "$SRC/work.php"
}
judge "$ROOT/usr/bin/php8.2" "$ROOT/usr/lib/php/20220829/opcache.so"
