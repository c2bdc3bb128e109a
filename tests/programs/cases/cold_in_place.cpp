// Large cold paths in a hot loop. They call hot code, throw, and rejoin the loop at blocks of every size.
//@ hot: churn mix
#include <cstdio>
#include <stdexcept>

#define KEPT extern "C" __attribute__((noinline))
#define TIMES_4(x) x x x x
#define STIR(n) TIMES_4(TIMES_4(sink = sink * n + mix(sum);))

static volatile unsigned long sink;

KEPT unsigned long mix(unsigned long x) {
    if (x % 997 == 3 && sink)
        throw std::runtime_error("three");
    return x * 31 + 7;
}

KEPT unsigned long churn(unsigned long rare) {
    unsigned long sum = 1;
    for (unsigned long i = 1; i < 3000; i++) {
        try {
            if (i % 5 == rare) {
                sink = sink + i;
                STIR(3)
            }
            sum = mix(sum + i) >> 1;
            if (i % 7 == rare) {
                STIR(5)
            }
        } catch (const std::exception &error) {
            sum += sink + *error.what();
        }
    }
    return sum;
}

int main(int argc, char **) {
    unsigned long sum = churn(argc > 1 ? 99 : 2);
    std::printf("%lx %lx\n", sum, sink);
}
