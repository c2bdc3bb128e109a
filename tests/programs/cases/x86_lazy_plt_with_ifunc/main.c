// Each lazy PLT entry pushes its index into .rela.plt, and GNU ld puts IFUNC entries last, out of address order.
// Sort that table and entries bind to a neighbour's function. The executable takes malloc's address, so a library
// constructor that allocates goes through the executable's PLT before main.
//
//@ arches: x86_64
//@ build: $CC -O2 -fPIC -shared $SRC/store.c -o libstore.so
//@ build: $CC -O2 -fno-pie -no-pie $MAIN -o prog -fuse-ld=bfd -L. -lstore -Wl,-rpath,'$ORIGIN',-z,lazy,--emit-relocs
//@ require: readelf -rW prog | awk '/JUMP_SLOT|IRELATIVE/ { print $1 }' >slots && ! sort -C slots
//@ hot: main fill_pool

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

extern void *(*store_allocator)(size_t);
extern long *store_state;

__attribute__((target_clones("default", "avx2"))) long checksum(const long *words, int count) {
    long sum = 0;
    while (count--)
        sum += words[count] * 3;
    return sum;
}

__attribute__((noipa)) long *fill_pool(void *(*allocate)(size_t), int count) {
    long *pool = allocate(count * sizeof *pool);
    for (int i = 0; i < count; i++)
        pool[i] = i % 3 ? i : store_state[6];
    return pool;
}

int main(void) {
    struct stat status;
    printf("%d %d %d\n", chdir("."), access(".", F_OK), stat(".", &status));
    printf("%ld %d\n", checksum(fill_pool(malloc, 100), 100), store_allocator == malloc);
}
