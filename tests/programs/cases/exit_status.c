// The profile is written after the program's own exit handlers, and its exit status and buffered output stand.
//
//@ status: 3
//@ hot: main tick farewell last_rites
//@ calls: farewell tick 20
//@ calls: last_rites tick 30

#include <stdio.h>
#include <stdlib.h>

static int ticks;

__attribute__((noipa)) void tick(void) { ticks += ticks % 3 ? 1 : 2; }

void farewell(void) {
    for (int i = 0; i < 20; i++)
        tick();
    printf("handler %d\n", ticks);
}

__attribute__((destructor)) void last_rites(void) {
    for (int i = 0; i < 30; i++)
        tick();
    printf("destructor %d\n", ticks);
}

int main(void) {
    atexit(farewell);
    tick();
    exit(3);
}
