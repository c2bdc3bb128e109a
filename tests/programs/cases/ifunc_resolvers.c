// ifunc resolvers run while the loader is still relocating, before any initializer, and here they make direct and
// indirect calls.
//
//@ arches: x86_64 aarch64
//@ hot: main sum_unrolled

#include <stdio.h>

typedef long Sum(const int *, int);

long sum_simple(const int *values, int count) {
    long total = -1;
    while (count--)
        total += *values++;
    return total;
}

long sum_unrolled(const int *values, int count) {
    long total = 0;
    for (; count > 1; count -= 2, values += 2)
        total += values[0] + values[1];
    return count ? total + *values : total;
}

__attribute__((noipa)) static int probe(int feature) { return feature % 2; }

__attribute__((noipa)) static int count_features(int (*test)(int)) {
    int found = 0;
    for (int feature = 0; feature < 6; feature++)
        found += test(feature);
    return found;
}

static Sum *choose_sum(void) { return count_features(probe) == 3 ? sum_unrolled : sum_simple; }
Sum sum __attribute__((ifunc("choose_sum")));
Sum *volatile stored = sum;

int main(void) {
    int values[50];
    long total = 0;
    for (int i = 0; i < 50; i++)
        values[i] = i * i;
    for (int i = 0; i < 500; i++)
        total += sum(values, i % 50) + stored(values, i % 7);
    printf("%ld\n", total);
}
