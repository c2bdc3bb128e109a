// A plug-in with no start files, so no entry point, DT_INIT or DT_FINI, is loaded and unloaded several times. It uses
// TLS descriptors where they exist.
//
//@ build: case $ARCH in x86_64) echo -mtls-dialect=gnu2 ;; riscv64) echo -D__thread= ;; esac >flags
//@ build: $CC -O2 -fPIC -shared -nostartfiles @flags $SRC/plugin.c -o plugin.so -Wl,--emit-relocs
//@ build: $CC -O2 $MAIN -o prog
//@ target: plugin.so
//@ hot: transform

#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

int main(void) {
    int lowest = dup(0);
    close(lowest);
    for (int round = 1; round <= 4; round++) {
        void *plugin = dlopen("./plugin.so", RTLD_NOW);
        if (!plugin)
            return 1;
        long (*transform)(long) = dlsym(plugin, "transform"), sum = 0;
        for (long i = 0; i < 100 * round; i++)
            sum += transform(i);
        dlclose(plugin);
        printf("%ld, unloaded: %d\n", sum, !dlopen("./plugin.so", RTLD_NOW | RTLD_NOLOAD));
    }
    printf("descriptors leaked: %d\n", dup(0) - lowest);
}
