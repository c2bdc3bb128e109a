// GCC puts throws, clean-ups and handlers into .cold fragments, each with a call-site table of its own. Handlers
// resume in the hot part.
//
//@ flags: -freorder-blocks-and-partition
//@ require: [ $ARCH != x86_64 ] || nm prog | grep ledger.cold
//@ hot: main ledger withdraw

#include <cstdio>
#include <stdexcept>

static unsigned long trail;
struct Mark {
    long id;
    ~Mark() { trail = trail * 31 + id; }
};
struct Overdrawn { long by; };

extern "C" __attribute__((noipa)) long withdraw(long amount, bool strict) {
    Mark mark{amount};
    if (amount % 50 == 49)
        throw Overdrawn{amount};
    if (strict && amount % 7 == 3)
        throw std::range_error("odd amount");
    if (strict && amount % 11 == 5)
        throw int(amount);
    return amount * 2;
}

extern "C" __attribute__((noipa)) long ledger(long from, bool strict) {
    Mark outer{1};
    long total = 0;
    for (long amount = from; amount < from + 4; amount++) {
        try {
            Mark inner{2};
            total += withdraw(amount, strict);
        } catch (const Overdrawn &e) {
            total -= e.by;
        } catch (const std::exception &e) {
            Mark handler{3};
            total += withdraw(amount + 1, strict) + e.what()[0];
        }
    }
    return total;
}

int main(int argc, char **) {
    long total = 0, escaped = 0;
    for (long i = 0; i < 200; i++) {
        try {
            total += ledger(i, argc == 1);
        } catch (...) {
            escaped++;
        }
    }
    std::printf("%ld %ld %lx\n", total, escaped, trail);
}
