// Code that the compiler was talked into laying out badly. The program reports on stderr where each block of
// `choose` is, so a test sees the layout that really ran.
//
//@ flags: -fno-pie -no-pie -fno-toplevel-reorder -fno-reorder-functions -fno-reorder-blocks-and-partition
//@ hot: main choose hot_caller hot_callee
//@ calls: main choose 1234

#include <cstdio>

#define OPAQUE extern "C" __attribute__((noipa))
#define TIMES_8(code) code code code code code code code code

enum Block { ENTRY, RARE, COMMON, UNTRAINED, HANDLER, EXIT, BLOCKS };
static const char *const names[] = {"entry", "rare", "common", "untrained", "handler", "exit"};
static void *addresses[BLOCKS];
static volatile unsigned long sink;

OPAQUE void mark(Block block) noexcept { addresses[block] = __builtin_return_address(0); }

OPAQUE long hot_callee(long x);
OPAQUE long hot_caller(long x) { return hot_callee(x) + hot_callee(x + 1); }
OPAQUE void called_once() { TIMES_8(TIMES_8(sink = sink * 3 + 1;)) }
OPAQUE void never_trained() { TIMES_8(sink = sink * 5 + 2;) }
OPAQUE long hot_callee(long x) { return x * x + sink; }

OPAQUE void may_throw(bool unusual) {
    if (unusual)
        throw 1;
}

OPAQUE long choose(long i, bool unusual) {
    mark(ENTRY);
    if (__builtin_expect(i % 100 == 0, 1)) {
        mark(RARE);
        sink += 3;
    } else {
        mark(COMMON);
        sink ^= i;
    }
    if (__builtin_expect(unusual, 1)) {
        mark(UNTRAINED);
        TIMES_8(sink = sink / 3 + 1;)
    }
    try {
        may_throw(unusual);
    } catch (int) {
        mark(HANDLER);
    }
    mark(EXIT);
    return sink;
}

int main(int argc, char **) {
    unsigned long sum = 0;
    for (long i = 0; i < 1234; i++)
        sum += choose(i, argc == 1 && i % 7 == 0) + hot_caller(i);
    called_once();
    if (argc == 1)
        never_trained();
    std::printf("%lx %lx\n", sum, sink);
    for (int block = 0; block < BLOCKS; block++)
        std::fprintf(stderr, "%s %lu\n", names[block], (unsigned long)addresses[block]);
}
