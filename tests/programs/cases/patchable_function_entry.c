// A tracer finds the no-op pads through __patchable_function_entries and overwrites one. The pad must survive, and the
// table must point at the copy that runs.
//
//@ hot: main price

#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

extern char *__start___patchable_function_entries[], *__stop___patchable_function_entries[];

#if defined __x86_64__
static const unsigned char return_77[] = {0xb8, 77, 0, 0, 0, 0xc3};
#elif defined __aarch64__
static const uint32_t return_77[] = {0x52800000 | 77 << 5, 0xd65f03c0};
#else
static const uint32_t return_77[] = {77 << 20 | 0x513, 0x8067};
#endif

__attribute__((noipa, patchable_function_entry(8))) int price(int x) { return x % 3 ? x * 2 : x + 1000; }

static void write_code(char *at, const void *bytes) {
    uintptr_t page = getpagesize(), first = (uintptr_t)at & -page;
    mprotect((void *)first, (uintptr_t)at + sizeof return_77 - first, PROT_READ | PROT_WRITE | PROT_EXEC);
    memcpy(at, bytes, sizeof return_77);
    __builtin___clear_cache(at, at + sizeof return_77);
}

int main(int argc, char **argv) {
    long sum = 0;
    for (int i = 0; i < 1000; i++)
        sum += price(i);
    printf("%ld\n", sum);
    if (argc > 1)
        return 0;
    for (char **entry = __start___patchable_function_entries; entry < __stop___patchable_function_entries; entry++) {
        unsigned char pad[sizeof return_77];
        memcpy(pad, *entry, sizeof pad);
        for (unsigned i = 0; i < sizeof pad; i++)
            printf("%02x ", pad[i]);
        write_code(*entry, return_77);
        printf("patched %d, ", price(5));
        write_code(*entry, pad);
        printf("restored %d\n", price(5));
    }
}
