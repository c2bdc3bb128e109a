// Caller and callee are 132 MiB apart, so GNU ld sends calls through veneers. The call's relocation names the callee
// while the instruction goes to the veneer, and the veneer's own adrp+add has no relocation.
//
//@ arches: aarch64
//@ flags: -fno-pie -no-pie -Wl,--section-start=.distant=0x8800000
//@ require: ${CROSS}nm prog > symbols; grep -q __remote_veneer symbols
//@ hot: main remote local

#include <stdio.h>

#define DISTANT __attribute__((noipa, section(".distant")))

__attribute__((noipa)) long local(long x) { return x & 1 ? x * 3 : x / 2; }

DISTANT long remote_rare(long x) { return snprintf(0, 0, "%ld", x * x) + local(x + 1); }

DISTANT long remote(long x, long rare_every) {
    if (x % rare_every == 0)
        return remote_rare(x) + 1;
    return local(x); /* a tail call through a veneer */
}

int main(int argc, char **argv) {
    long rare_every = argc > 1 ? 5000 : 7, sum = 0;
    for (long i = 1; i < 1000; i++)
        sum += remote(i, rare_every);
    printf("%ld\n", sum);
}
