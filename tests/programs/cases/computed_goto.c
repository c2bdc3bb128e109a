// A threaded interpreter in a PIE: label addresses sit in dynamic relocations, and are copied to the heap before
// they are used.
//
//@ flags: -fno-gcse -fPIE -pie
//@ hot: main interpret

#include <stdio.h>
#include <stdlib.h>

enum { ADD, MIX, TRIPLE, SWAP, HALVE, AGAIN, STOP };

__attribute__((noipa)) unsigned long interpret(const char *code, int length, int rounds) {
    static void *const labels[] = {&&add, &&mix, &&triple, &&swap, &&halve, &&again, &&stop};
    void **thread = malloc(length * sizeof *thread), **next = thread;
    unsigned long a = 1, b = 2, t;
    for (int i = 0; i < length; i++)
        thread[i] = labels[(int)code[i]];
    goto **next++;
add:
    a += b;
    goto **next++;
mix:
    b ^= a >> 5;
    if (b & 1)
        b += 9;
    goto **next++;
triple:
    a *= 3;
    goto **next++;
swap:
    t = a, a = b, b = t;
    goto **next++;
halve:
    a /= 2;
    goto **next++;
again:
    if (--rounds)
        next = thread;
    goto **next++;
stop:
    free(thread);
    return a ^ b;
}

int main(int argc, char **argv) {
    static const char usual[] = {ADD, MIX, TRIPLE, AGAIN, STOP};
    static const char unusual[] = {SWAP, ADD, HALVE, MIX, TRIPLE, AGAIN, HALVE, STOP};
    printf("%lx\n", interpret(usual, sizeof usual, 5000));
    if (argc == 1)
        printf("%lx\n", interpret(unusual, sizeof unusual, 77));
}
