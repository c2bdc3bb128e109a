// A label is the base of a table of distances, and is taken before a call but added to only after it. Every other
// label is also reached by falling through, so nothing else shows that the function's shape matters.
//
//@ hot: main
#include <stdio.h>

volatile int value, threaded;

__attribute__((noinline)) int run(const unsigned char *ops, void **code, int length) {
    static const int distances[] = {0, &&times - &&plus, &&minus - &&plus, &&end - &&plus};
    for (int i = 0; i < length; i++) {
        printf("%d,", ops[i]);
        code[i] = &&plus + distances[ops[i]];
    }
    value = 1;
#define NEXT if (threaded) goto **code++
    NEXT;
plus:
    value += 3;
    NEXT;
times:
    value *= 7;
    NEXT;
minus:
    value -= 1;
    NEXT;
end:
    return value;
}

unsigned char ops[] = {0, 1, 2, 1, 3};

int main(void) {
    void *code[5];
    for (threaded = 0; threaded < 2; threaded++)
        printf(" %d\n", run(ops, code, 5));
}
