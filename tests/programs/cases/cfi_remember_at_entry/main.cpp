// Valid unwind programs whose DW_CFA_remember_state comes before the first DW_CFA_advance_loc, or is never
// restored. Exceptions cross every path of these functions, in a dlopen'ed library.
//
//@ build: $CC -shared $SRC/frames.S -o libframes.so -Wl,--emit-relocs
//@ build: $CXX -O2 $MAIN -o prog
//@ target: libframes.so
//@ hot: remembers_empty_frame opens_frame remembers_open_frame never_restores

#include <cstdio>
#include <dlfcn.h>
#include <initializer_list>

using Entry = long (*)(long, long (*)(long));

static long callback(long x) {
    if (x % 5 == 4)
        throw x;
    return x * 7;
}

// The sums live in callee-saved registers, so a wrong unwind row changes what is printed.
__attribute__((noipa)) static void exercise(const char *name, Entry entry, long step) {
    unsigned long a = 1, b = 2, c = 3, d = 4;
    for (long x = 0; x < 200; x += step) {
        try {
            a += entry(x, callback);
        } catch (long thrown) {
            b += thrown;
        }
        c = c * 3 + a;
        d = d * 5 + b + c;
    }
    std::printf("%s %lu %lu %lu %lu\n", name, a, b, c, d);
}

int main(int argc, char **) {
    void *library = dlopen("./libframes.so", RTLD_NOW);
    if (!library) {
        std::fprintf(stderr, "%s\n", dlerror());
        return 1;
    }
    for (const char *name : {"remembers_empty_frame", "opens_frame", "never_restores"})
        exercise(name, reinterpret_cast<Entry>(dlsym(library, name)), argc > 1 ? 2 : 1);
    return dlclose(library);
}
