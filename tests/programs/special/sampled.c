// Short enough to trace to the instruction, with something for each pass: a switch, twins, a leaf, a call through a
// pointer, a tail call, a library call and a call back from the library.

#include <stdio.h>
#include <stdlib.h>

#define KEPT __attribute__((noipa))

KEPT long leaf(long x) { return x * 5 + 1; }
KEPT long left(long x) { return x ^ x >> 7; }
KEPT long right(long x) { return x ^ x >> 7; }
KEPT long other(long x) { return x - 9; }
KEPT long tail(long x) { return x % 3 ? x : other(x); }
KEPT int compare(const void *a, const void *b) { return *(const char *)a - *(const char *)b; }

KEPT long execute(int code, long x, long (*through)(long)) {
    switch (code) {
    case 0: return left(x) + 1;
    case 1: x = right(x); // Falls through.
    case 2: return through(x) + 7;
    case 3: return x % 1003 + atol("17");
    case 4:
        for (int i = 0; i < (x & 7); i++)
            x += x % 5 ? leaf(i) : 3;
        return x;
    case 5: return tail(x) * 3;
    case 6: return x & 1 ? x * 3 + 1 : tail(x / 2);
    default: return ~x;
    }
}

int main(void) {
    char word[] = "sampled";
    long x = 1;
    for (int i = 0; i < 400; i++)
        x = execute(i % 3 ? 4 : i % 8, x + i, i % 7 ? leaf : other) & 0xffffff;
    qsort(word, sizeof word - 1, 1, compare);
    printf("%ld %s\n", x, word);
}
