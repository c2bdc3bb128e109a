// The dispatch table holds distances between labels. The assembler folds them, so no relocation says that the
// function's inner layout is fixed.
//
//@ flags: -fPIE -pie
//@ hot: main scramble

#include <stdio.h>

__attribute__((noipa)) unsigned long scramble(unsigned long x) { return x & 4 ? x * 9 + 1 : x ^ x >> 7; }

__attribute__((noipa)) unsigned long format(const char *spec, unsigned long x) {
    static const int distance[] = {&&done - &&done, &&plus - &&done, &&stir - &&done, &&flip - &&done, &&clip - &&done};
#define NEXT goto *(&&done + distance[*spec++ - '0'])
    NEXT;
plus:
    x += 1234567;
    NEXT;
stir:
    x = scramble(x);
    if (x % 3 == 0)
        x = scramble(x + 1);
    NEXT;
flip:
    x = ~x;
    NEXT;
clip:
    if (x > 99999)
        x %= 99991;
    NEXT;
done:
    return x;
}

int main(int argc, char **argv) {
    unsigned long x = 5;
    for (int i = 0; i < 1000; i++)
        x += format(argc == 1 && i % 3 == 0 ? "3241420" : "12120", x);
    printf("%lx\n", x);
}
