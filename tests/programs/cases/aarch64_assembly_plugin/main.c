// A dlopen'ed library in the style of cryptographic assembly: untyped symbols without sizes or unwind tables, tables
// after the code, a local subroutine, and a table address biased into the middle of an instruction. The linker shrinks
// .eh_frame and leaves a $d symbol outside it.
//
//@ arches: aarch64
//@ build: $CLANG -c $SRC/kernels.s
//@ build: $CLANG -O2 -g -fPIC -ffunction-sections -c $SRC/plugin.c
//@ build: $CLANG -O2 -fPIC -ffunction-sections -fvisibility=hidden -c $SRC/spare.c
//@ build: $CC -shared spare.o plugin.o kernels.o -o libplugin.so -static-libgcc \
//@   -Wl,--gc-sections,--as-needed,--disable-new-dtags,-rpath,'$ORIGIN',--emit-relocs
//@ build: $CC -O2 $MAIN -o prog
//@ target: libplugin.so
//@ hot: digest select_row

#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>

int main(void) {
    void *library = dlopen("./libplugin.so", RTLD_LAZY);
    if (!library) {
        fprintf(stderr, "%s\n", dlerror());
        return 1;
    }
    uint64_t (*digest)(uint64_t, int) = dlsym(library, "digest");
    printf("%016lx\n", digest(1, 500));
    return dlclose(library);
}
