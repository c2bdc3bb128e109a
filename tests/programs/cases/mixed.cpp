// A little of everything that compilers and linkers each do their own way: a switch, virtual calls, function
// pointers, thread-local data, a constructor, and exceptions that training never throws.
//
//@ hot: main evaluate guarded
//@ calls: main guarded 2000

#include <cstdio>

#define OPAQUE extern "C" __attribute__((noinline))

static thread_local unsigned long trail;
static volatile unsigned long cells[4];

struct Mark {
    unsigned long id;
    ~Mark() { trail = trail * 31 + id; }
};

struct Shape {
    virtual unsigned long area(unsigned long side) const { return side * side; }
};

struct Triangle : Shape {
    unsigned long area(unsigned long side) const override { return side * side / 2; }
};

static const Shape square;
static const Triangle triangle;
static const Shape *volatile shapes[] = {&square, &triangle};

static unsigned long twice(unsigned long x) { return x * 2 + cells[0]; }
static unsigned long fold(unsigned long x) { return x > 5000 ? x % 4999 : x; }
static unsigned long (*volatile steps[])(unsigned long) = {twice, fold};

__attribute__((constructor)) static void sow() { cells[0] = 17; }

OPAQUE unsigned long evaluate(unsigned kind, unsigned long x) {
    Mark mark{kind};
    switch (kind) {
    case 0: return x + cells[0];
    case 1: cells[1] = x; return x * 3;
    case 2: return shapes[x & 1]->area(x);
    case 3: return x ^ cells[1];
    case 4: return steps[x >> 1 & 1](x) + 1;
    case 5: return x - cells[2]++;
    case 6: return x / 7;
    case 7: cells[3] ^= x; return cells[3];
    case 8: throw x;
    case 9: return ~x;
    case 10: return x << 3 | 5;
    case 11: throw "eleven";
    default: return steps[0] == twice;
    }
}

OPAQUE unsigned long guarded(unsigned kind, unsigned long x) {
    Mark mark{99};
    try {
        return evaluate(kind, x) + 1;
    } catch (unsigned long thrown) {
        return evaluate(thrown % 8, thrown);
    }
}

int main(int argc, char **) {
    unsigned long x = 1;
    for (unsigned i = 0; i < 2000; i++) {
        try {
            x = x * 33 + guarded(i % (argc > 1 ? 7 : 14), x);
        } catch (const char *text) {
            x += text[i % 6];
        }
    }
    std::printf("%lx %lx\n", x, trail);
}
