// A tiny program with one of most things that rbolt has to understand.
extern "C" int puts(const char *);

#define KEEP __attribute__((noinline))

static volatile int sink;
thread_local int depth;

struct Guard {
    ~Guard() { sink = --depth; }
};

KEEP static int fail(int n) {
    if (n % 5 == 4) throw n;
    if (n > 1000) __builtin_trap();
    return n;
}

KEEP int choose(int n) {
    switch (n) {
    case 0: return sink + 3;
    case 1: return fail(sink);
    case 2: sink = 9; [[fallthrough]];
    case 3: return sink * 7;
    case 4: return fail(n) + 1;
    case 5: return sink ^ 5;
    case 6: return puts("six");
    default: return 0;
    }
}

KEEP int thread(int n) {
    static void *const labels[] = {&&even, &&odd};
    goto *labels[n & 1];
even:
    sink = n;
odd:
    return sink;
}

int (*table[])(int) = {fail, choose, thread};

KEEP int guarded(int n) {
    Guard guard;
    char *volatile buffer = static_cast<char *>(__builtin_alloca(n + 1));
    try {
        return *buffer = table[n % 3](n % 8);
    } catch (long) {
        throw;
    }
}

__attribute__((constructor)) static void start() { sink = 1; }

int main() {
    for (int n = 0; n < 40; n++) {
        try {
            guarded(n);
        } catch (int) {
            depth++;
        }
    }
}
