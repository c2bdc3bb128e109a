#!/usr/bin/env bash
# A large RISC-V C++ server with threads, thread-local storage and exceptions, under qemu.
# shellcheck source=tests/real/lib.sh
source "$(dirname "$0")/../../lib.sh"

debian --suite trixie --arch riscv64 mariadb-server-core libc6 libgcc-s1 libstdc++6 libaio1t64 liburing2 libnuma1 \
  libpcre2-8-0 libssl3t64 libsystemd0 libcap2 libcrypt1 zlib1g libzstd1
# Debian 13's packages put the loader under /usr, and rely on this link.
ln -s usr/lib "$ROOT/lib"

# Runs the SQL on standard input in a new database. Bootstrap mode opens no socket and prints no result, so
# the SQL writes its results to files.
bootstrap() {
  rm -rf data
  mkdir data
  # The default maximum of the buffer pool reserves so much address space that qemu runs out of memory.
  emulate riscv64 "$ROOT/usr/sbin/mariadbd" --no-defaults --bootstrap --basedir="$ROOT/usr" --datadir="$SCRATCH/data" \
    --innodb-buffer-pool-size-max=32M --innodb-buffer-pool-size=32M --innodb-log-file-size=4M \
    --innodb-use-native-aio=0 --innodb-undo-tablespaces=0 >&2
  cat data/shop/*.out
}
train() { bootstrap <"$SRC/train.sql"; }
work() { cat "$SRC/train.sql" "$SRC/work.sql" | bootstrap; }
judge "$ROOT/usr/sbin/mariadbd"
