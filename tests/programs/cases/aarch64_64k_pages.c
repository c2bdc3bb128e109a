// The input loads on kernels with 64 KiB pages, so the output must: offsets and addresses agree modulo 64 KiB and no
// two segments share a page. Test machines have 4 KiB pages, so a test in targets.rs reads the headers.
//
//@ arches: aarch64
//@ flags: -Wl,-z,max-page-size=65536
//@ hot: main collatz

#include <stdio.h>

static int lengths[3000];

__attribute__((noipa)) int collatz(long n) {
    int steps = 0;
    for (; n != 1; steps++)
        n = n & 1 ? 3 * n + 1 : n / 2;
    return steps;
}

int main(void) {
    int best = 1;
    for (int i = 1; i < 3000; i++)
        if ((lengths[i] = collatz(i)) > lengths[best])
            best = i;
    printf("%d %d\n", best, lengths[best]);
}
