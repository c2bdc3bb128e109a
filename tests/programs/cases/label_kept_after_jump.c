// The address that a computed goto jumped to is still in use afterwards, and must equal the label's other copies.
//
//@ flags: -fno-pie -no-pie
//@ hot: by_address by_distance
#include <stdio.h>

#define INTERPRETER(label)                                \
    int sum = 0;                                          \
    void *here;                                           \
    goto *(here = label(*code++ & 3));                    \
add:                                                      \
    sum += here == label(*code & 3) ? 100 : 3;            \
    goto *(here = label(*code++ & 3));                    \
subtract:                                                 \
    sum -= here == label(*code & 3) ? 1000 : 1;           \
    goto *(here = label(*code++ & 3));                    \
end:                                                      \
    return sum;

__attribute__((noinline)) int by_address(const unsigned char *code) {
    static void *const labels[] = {&&add, &&subtract, &&end, &&end};
#define BY_ADDRESS(index) labels[index]
    INTERPRETER(BY_ADDRESS)
}

__attribute__((noinline)) int by_distance(const unsigned char *code) {
    static const int distances[] = {&&add - &&end, &&subtract - &&end, 0, 0};
#define BY_DISTANCE(index) &&end + distances[index]
    INTERPRETER(BY_DISTANCE)
}

unsigned char code[] = {0, 0, 1, 1, 0, 1, 2};

int main(void) { printf("%d %d\n", by_address(code), by_distance(code)); }
