// The fixed start of every generated program, in both C and C++.
#include <setjmp.h>
#include <stdarg.h>

typedef unsigned long u64;
typedef u64 Function(u64, u64);

#ifdef __cplusplus
#define EXTERN extern "C"
#else
#define EXTERN extern
#endif
#define NOINLINE __attribute__((noinline))
#define COLD __attribute__((cold, noinline))
#define COUNT(array) (sizeof(array) / sizeof(*(array)))

EXTERN int printf(const char *, ...);

static u64 hash, memory[16], shared;
__thread u64 local = 7;

static inline void note(u64 value) { hash = (hash ^ value ^ hash >> 29) * 0x9e3779b97f4a7c15; }

// Every call between generated functions costs one unit, so any call graph terminates.
static int fuel;
static inline int spend(void) { return fuel > 0 && fuel--; }

COLD static void rare(u64 value) { note(~value); }

NOINLINE static void fill(unsigned char *bytes, u64 count, u64 value) {
    while (count--) *bytes++ = value++;
}

NOINLINE static u64 read_byte(const volatile unsigned char *byte) {
    return *byte;
}

NOINLINE static u64 sum(int pairs, ...) {
    va_list list;
    va_start(list, pairs);
    u64 total = 0;
    while (pairs--) {
        total = total * 3 + va_arg(list, u64);
        total += (u64)va_arg(list, double);
    }
    va_end(list);
    return total;
}

#ifdef __cplusplus
struct Error {
    u64 code;
};
struct Worse : Error {
    explicit Worse(u64 code) : Error{code} {}
};

[[noreturn]] NOINLINE static void escape(u64 code) {
    if (code % 3 == 0) throw Error{code};
    if (code % 3 == 1) throw Worse(code);
    throw code;
}

struct Guard {
    u64 value;
    ~Guard() { note(value); }
};

struct Shape {
    virtual u64 apply(u64 a) const { return a + 1; }
};
struct Named {
    virtual u64 name() const { return 3; }
};
// Its second base is reached through a thunk.
template <Function *function> struct Calls : Named, Shape {
    u64 apply(u64 a) const override { return function(a, name()); }
};

#define TRY try {
#define CATCH } catch (...) {
#define END }
#else
static jmp_buf *handler;

__attribute__((noreturn)) NOINLINE static void escape(u64 code) {
    note(code);
    longjmp(*handler, 1);
}

// After longjmp, `a`, `b` and `c` are indeterminate until they are set again.
#define TRY { jmp_buf here, *volatile outer = handler; handler = &here; if (!setjmp(here)) {
#define CATCH handler = outer; } else { handler = outer; a = hash; b = local; c = shared;
#define END } }
#endif
