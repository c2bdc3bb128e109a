// One leaf has a malformed unwind program: DW_CFA_restore_state with nothing remembered. Nothing unwinds through
// it. It may be left alone, but the rest of the library must still be optimized.
//
//@ build: $CXX -O2 -fPIC -shared $SRC/library.cpp $SRC/leaf.S -o libleaf.so -Wl,--emit-relocs
//@ build: $CC -O2 $MAIN -o prog
//@ target: libleaf.so
//@ hot: total checked

#include <dlfcn.h>
#include <stdio.h>

int main(void) {
    void *library = dlopen("./libleaf.so", RTLD_NOW);
    if (!library) {
        fprintf(stderr, "%s\n", dlerror());
        return 1;
    }
    long (*total)(long) = dlsym(library, "total");
    printf("%ld\n", total(200));
}
