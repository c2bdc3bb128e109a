// After each call, hardened code compares the return address with a label, and poisons its pointers if they differ.
//
//@ arches: x86_64
//@ build: $CLANG -O2 -mspeculative-load-hardening $MAIN -o prog -Wl,--emit-relocs
#include <stdio.h>

__attribute__((noinline)) int twice(int x) { return 2 * x; }
int (*volatile finish)(int) = twice;

__attribute__((noinline)) int outer(int x) {
    printf("%d ", twice(x));
    return finish(x + 1);
}

int main(int argc, char **argv) { printf("%d\n", outer(20) + outer(3)); }
