// A function has one address, whether it comes from code, data, the GOT, dlsym or another module. Twins with equal
// bodies stay distinct, and an absent weak function stays null.
//
//@ build: $CC -O2 -fPIC -shared $SRC/lib.c -o libpeer.so
//@ build: $CC -O2 -fno-plt -fPIC -rdynamic $MAIN -o prog -L. -lpeer -Wl,--emit-relocs,-rpath,'$ORIGIN'
//@ hot: main left right

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

long (*seen_by_library(void))(long), library_function(long), absent(long) __attribute__((weak));
void *library_function_address(void);

__attribute__((noipa)) long left(long x) { return x % 3 ? x * 2 : x - 1; }
__attribute__((noipa)) long right(long x) { return x % 3 ? x * 2 : x - 1; }
long (*volatile slots[])(long) = {left, right, library_function};

/* Not called in training, so it may stay where it was. */
__attribute__((noipa, cold)) void *seen_by_cold_code(void) { return left; }
__attribute__((noipa)) int same(void *a, void *b) { return a == b; }

int main(int argc, char **argv) {
    long sum = 0;
    for (long i = 0; i < 900; i++)
        sum += slots[i % 3](i) + left(i) + right(i) + (absent ? absent(i) : 0);
    printf("%ld\n", sum);
    printf("data %d, twin %d\n", same(slots[0], left), same(slots[0], slots[1]));
    printf("library %d, dlsym %d\n", same(seen_by_library(), left), same(dlsym(RTLD_DEFAULT, "left"), left));
    printf("imported %d, absent %d\n", same(library_function_address(), slots[2]), same(absent, NULL));
    if (argc == 1)
        printf("cold %d\n", same(seen_by_cold_code(), left));
}
