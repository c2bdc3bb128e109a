// Exceptions enter and leave a split shared library: callbacks that throw, a bare rethrow, a nested exception and
// an exception_ptr.
//
//@ build: $CLANGXX -O2 -fPIC -shared -fuse-ld=lld $SRC/lib.cpp -o libjobs.so -Wl,--emit-relocs
//@ build: $CXX -O2 $MAIN -o prog -L. -ljobs -Wl,-rpath,'$ORIGIN'
//@ target: libjobs.so
//@ hot: attempt supervise

#include <cstdio>
#include <stdexcept>

extern "C" long supervise(long (*)(long), long);
extern unsigned long trail;

static long calm(long n) { return n; }
static long moody(long n) {
    if (n % 13 == 0)
        throw n;
    if (n % 17 == 0)
        throw std::invalid_argument("seventeen");
    return n * 21;
}

int main(int argc, char **) {
    long sum = 0, codes = 0, nested = 0;
    for (long n = 1; n < 200; n++) {
        try {
            sum += supervise(argc > 1 ? calm : moody, n);
        } catch (long code) {
            codes += code;
        } catch (const std::nested_exception &e) {
            try {
                e.rethrow_nested();
            } catch (const std::invalid_argument &) {
                nested++;
            }
        }
    }
    std::printf("%ld %ld %ld %lx\n", sum, codes, nested, trail);
}
