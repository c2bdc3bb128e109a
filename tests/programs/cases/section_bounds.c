// Linker-made bounds: a registry of function pointers between __start_ and __stop_, a code section whose end is the
// next section's start, and _end as the limit of .bss.
//
//@ flags: -rdynamic
//@ hot: main plugin_a plugin_b

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

typedef long Plugin(long);
#define REGISTER(f) static Plugin *const entry_##f __attribute__((used, section("plugins"))) = f
extern Plugin *const __start_plugins[], *const __stop_plugins[];
extern const char __start_hooks[], __stop_hooks[], __start_more_hooks[], __bss_start[], _end[];

long plugin_a(long x) { return x & 1 ? x + 3 : x / 2; }
long plugin_b(long x) { return x % 3 ? x * 5 : x - 7; }
REGISTER(plugin_a);
REGISTER(plugin_b);

/* Allocators recognise their own frames by asking whether an address lies in their section. */
__attribute__((noipa)) int called_from_hooks(void) {
    const char *caller = __builtin_return_address(0);
    return caller >= __start_hooks && caller < __stop_hooks;
}
__attribute__((noipa, section("hooks"))) int inside(int x) { return called_from_hooks() * 2 + x; }
__attribute__((noipa, section("more_hooks"))) int beside(int x) { return called_from_hooks() * 2 + x; }

int main(void) {
    long sum = 0, in = 0, out = 0;
    for (long i = 0; i < 500; i++) {
        for (Plugin *const *plugin = __start_plugins; plugin < __stop_plugins; plugin++)
            sum += (*plugin)(i);
        in += inside(0);
        out += beside(0);
    }
    printf("%ld, inside %ld, beside %ld\n", sum, in, out);
    /* A conservative collector scans this range for roots. */
    for (const volatile char *byte = __bss_start; byte < _end; byte++)
        (void)*byte;
    printf("%td bytes of roots, same bound for libraries: %d\n", _end - __bss_start, dlsym(RTLD_DEFAULT, "_end") == _end);
}
