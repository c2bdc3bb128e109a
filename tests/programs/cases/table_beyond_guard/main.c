// A switch with no bounds check, whose table seems to end early because other code takes an address in its middle.
//@ build: $CC -O2 $MAIN $SRC/pick.S -o prog -Wl,--emit-relocs
//@ hot: main pick
#include <stdio.h>

long pick(long index, long x);
const int *middle(void);

int main(int argc, char **argv) {
    long sum = *middle() != 0;
    for (long i = 0; i < 400; i++)
        sum += pick(i % (argc > 1 ? 2 : 4), i);
    printf("%ld\n", sum);
}
