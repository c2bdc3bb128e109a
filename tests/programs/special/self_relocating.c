// A position-independent program that applies its own relocations, in Android's packed form too, as glibc cannot.

#include <elf.h>
#include <stdint.h>

#define HIDDEN __attribute__((visibility("hidden")))
#define OPAQUE __attribute__((noinline))

extern HIDDEN Elf64_Dyn _DYNAMIC[];
extern HIDDEN char __ehdr_start[];

static const unsigned char *next;

static int64_t number(void) {
    uint64_t value = 0;
    int shift = 0;
    do
        value |= (uint64_t)(*next & 127) << shift, shift += 7;
    while (*next++ & 128);
    return shift < 64 && next[-1] & 64 ? value | ~0ul << shift : value;
}

static void unpack(const char *table) {
    next = (const unsigned char *)table + 4;
    for (int64_t left = number(), offset = number(), addend = 0; left > 0;) {
        int64_t size = number(), flags = number(), step = flags & 2 ? number() : 0;
        if (flags & 1)
            number();
        addend = !(flags & 8) ? 0 : flags & 4 ? addend + number() : addend;
        for (left -= size; size--; *(char **)(__ehdr_start + offset) = __ehdr_start + addend) {
            offset += flags & 2 ? step : number();
            if (!(flags & 1))
                number();
            addend += (flags & 12) == 8 ? number() : 0;
        }
    }
}

static void relocate(void) {
    const uint64_t *relr = 0;
    uint64_t relr_size = 0, *word = 0;
    for (Elf64_Dyn *entry = _DYNAMIC; entry->d_tag; entry++) {
        if (entry->d_tag == 0x60000011)
            unpack(__ehdr_start + entry->d_un.d_ptr);
        else if (entry->d_tag == 36 || entry->d_tag == 0x6fffe000)
            relr = (uint64_t *)(__ehdr_start + entry->d_un.d_ptr);
        else if (entry->d_tag == 35 || entry->d_tag == 0x6fffe001)
            relr_size = entry->d_un.d_val;
    }
    for (; relr_size; relr_size -= 8, relr++) {
        uint64_t bits = *relr & 1 ? *relr >> 1 : 1, *first = *relr & 1 ? word : (uint64_t *)(__ehdr_start + *relr);
        for (int at = 0; bits >> at; at++)
            first[at] += bits >> at & 1 ? (uint64_t)__ehdr_start : 0;
        word = first + (*relr & 1 ? 63 : 1);
    }
}

static volatile long sink;

OPAQUE long twice(long n) {
    for (int round = 0; round < n % 5; round++)
        sink += round;
    return 2 * n;
}

OPAQUE long interpret(long n) {
    static void *const steps[] = {&&add, &&triple, &&end, &&triple};
    long sum = 0;
    goto *steps[n & 3];
add:
    sum += ++n;
    goto *steps[n & 3];
triple:
    sum = 3 * sum + n++;
    goto *steps[n & 3];
end:
    return sum;
}

long (*volatile functions[])(long) = {twice, interpret, twice, twice, twice, twice, twice, twice, twice, interpret};

__attribute__((force_align_arg_pointer)) void _start(void) {
    relocate();
    long sum = 0;
    for (long n = 0; n < 100; n++)
        sum += functions[n % 10](n);
    long status = functions[0] == twice && functions[1] == interpret ? 1 + sum % 100 : 0;
    __asm__ volatile("syscall" : : "a"(60), "D"(status));
}
