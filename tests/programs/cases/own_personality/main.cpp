// The program has a personality routine of its own. Like Crystal's, that rejects a table with an LPStart field, which a
// cold call whose handler is hot would need. Another function names the routine and has no table at all.
//
//@ build: $CXX -O1 -c $MAIN -o main.o && $CC -O2 -c $SRC/personality.c
//@ build: ${CROSS}objcopy --redefine-sym __gxx_personality_v0=own_personality main.o
//@ build: $CXX main.o personality.o -o prog -Wl,--emit-relocs
//@ hot: guarded
//@ pinned: tableless personality routine is unknown
#include <cstdio>

extern "C" void tableless();

__attribute__((noipa)) int parse(int i) {
  if (i % 10 == 0)
    throw i;
  return i * 3;
}

// Training never takes the first arm.
extern "C" __attribute__((noipa)) int guarded(int i, bool rare) {
  try {
    if (rare)
      return parse(i * 10) + parse(i * 20) + parse(i * 30);
    return parse(i);
  } catch (...) {
    return -1;
  }
}

int main(int argc, char **) {
  int sum = 0;
  tableless();
  for (int i = 0; i < 1000; i++)
    sum += guarded(i, argc == 1 && i == 7);
  std::printf("%d\n", sum);
}
