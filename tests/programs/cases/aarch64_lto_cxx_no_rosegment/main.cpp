// A C++ PIE as a large Bazel build makes it: full LTO, devirtualized calls, local names with .__uniq. suffixes,
// headers and read-only data in the executable segment, eager binding, exceptions.
//
//@ arches: aarch64
//@ build: $CLANGXX -O2 -fPIE -pie -flto -fwhole-program-vtables -fvisibility=hidden -gline-tables-only \
//@   -funique-internal-linkage-names -fdebug-info-for-profiling $MAIN $SRC/limits.cpp -o prog -fuse-ld=lld \
//@   -Wl,--no-rosegment,--emit-relocs,-znow
//@ hot: main plan

#include "planner.h"
#include <cstdio>

static long finished;

struct Attempt {
    ~Attempt() { finished++; }
};

__attribute__((noinline)) static long penalty(long x) { return x & 4 ? x / 5 : x + 1; }

extern "C" __attribute__((noinline)) long plan(Limit *const *limits, int count, long speed) {
    Attempt attempt;
    long cost = 0;
    for (int i = 0; i < count; i++)
        cost += penalty(limits[i]->cost(speed)) * limits[i]->priority();
    return cost;
}

int main(int argc, char **) {
    Limit *limits[4];
    for (int i = 0; i < 4; i++)
        limits[i] = make_limit(i + argc);
    Clock *clock = make_clock();
    long top_speed = argc > 1 ? 80 : 100, cost = 0, excess = 0;
    for (int i = 0; i < 500; i++) {
        try {
            cost += plan(limits, 2 + i % 3, clock->tick() % top_speed);
        } catch (const TooFast &error) {
            excess += error.excess;
        }
    }
    std::printf("%ld %ld %ld\n", cost, excess, finished);
    for (Limit *limit : limits)
        delete limit;
    delete clock;
}
