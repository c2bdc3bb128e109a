// Two code sections lie more than 128 MiB apart, so calls, tail calls and library calls between them go through the
// linker's range-extension veneers. An exception crosses the gap.
//
//@ arches: aarch64
//@ build: $CLANGXX -O2 -fPIE -pie $MAIN -o prog -fuse-ld=lld -Wl,--no-rosegment,--emit-relocs,-znow,-T,$SRC/far.ld
//@ require: ${CROSS}nm prog | grep Thunk
//@ hot: main near_leaf far_loop

#include <cstdio>

#define NEAR extern "C" __attribute__((noinline))
#define FAR extern "C" __attribute__((noinline, section(".far")))

static long limit;

NEAR long near_leaf(long x) {
    if (x > limit)
        throw x;
    return x & 1 ? x * 3 : x / 2;
}

FAR long far_tail_call(long x) { return near_leaf(x + 1); }

FAR long far_loop(long n) {
    long sum = 0;
    for (long i = 0; i < n; i++)
        sum += i % 3 ? near_leaf(i) : far_tail_call(i);
    if (n % 16 == 0)
        std::printf("far %ld\n", sum);
    return sum;
}

NEAR long near_tail_call(long n) { return far_loop(n / 2); }

int main(int argc, char **) {
    limit = argc > 1 ? 1000 : 50;
    long sum = 0;
    for (long n = 0; n < 60; n++) {
        try {
            sum += far_loop(n) + near_tail_call(n);
        } catch (long thrown) {
            sum ^= thrown;
        }
    }
    std::printf("%ld\n", sum);
}
