// A library's constructor and destructor call an allocator that the executable interposes, so instrumented code,
// indirect calls included, runs before the entry point and after the executable's own finalizers. It must work, and
// the counts from before the entry point must reach the profile.
//
//@ build: $CC -O2 -fPIC -fno-builtin -shared $SRC/store.c -o libstore.so
//@ build: $CC -O2 -fno-builtin -fno-pie -no-pie $MAIN -o prog -L. -lstore -Wl,-rpath,'$ORIGIN',--emit-relocs
//@ hot: malloc take_small store_configure
//@ calls: store_configure round_up 40

#include <stdio.h>
#include <string.h>

long store_total(void);

// A bump allocator. Each block has its size in the 16 bytes before it.
static _Alignas(16) char arena[1 << 20];
static size_t low, high = sizeof arena;

__attribute__((noipa)) char *take_small(size_t size) {
    low += size;
    return arena + low - size;
}

__attribute__((noipa)) char *take_large(size_t size) { return arena + (high -= size); }

char *(*volatile takers[])(size_t) = {take_small, take_large};

void *malloc(size_t size) {
    if (size + 32 > high - low)
        return NULL;
    char *block = takers[size > 256]((size + 31) & -16);
    memcpy(block, &size, sizeof size);
    return block + 16;
}

void *calloc(size_t count, size_t size) { return malloc(count * size); }

void free(void *block) {}

void *realloc(void *block, size_t size) {
    size_t old = 0;
    if (block)
        memcpy(&old, (char *)block - 16, sizeof old);
    void *moved = malloc(size);
    return moved && old ? memcpy(moved, block, old < size ? old : size) : moved;
}

__attribute__((noipa)) long round_up(long size) { return (size + 7) & -8; }

long (*volatile rounding)(long) = round_up;

// Runs only before the entry point.
long store_configure(long size) {
    size = rounding(size);
    return size > 300 ? size * 2 : size;
}

int main(void) {
    char *text = strcpy(malloc(8), "opened");
    printf("%s %ld\n", text, store_total());
}
