// gcc writes no unwind tables for C here, and mold still writes a search table for them, which lists nothing.
//
//@ arches: riscv64
//@ build: mkdir linker; ln -s $(command -v mold) linker/ld
//@ build: $CC -O2 -fPIC -shared -fno-asynchronous-unwind-tables -Blinker $MAIN -o libmain.so -Wl,--emit-relocs
//@ build: $CC -L. -lmain -o prog -Wl,-rpath,'$ORIGIN'
//@ require: readelf -SW libmain.so >sections; grep -q eh_frame_hdr sections; test $(grep -c eh_frame sections) = 1
//@ target: libmain.so
//@ hot: main step
#include <stdio.h>

__attribute__((noipa)) unsigned step(unsigned x) { return x % 3 ? x * 7 + 1 : x / 3; }

int main(void) {
    unsigned x = 10;
    for (int i = 0; i < 1000; i++)
        x = step(x + i);
    printf("%u\n", x);
}
