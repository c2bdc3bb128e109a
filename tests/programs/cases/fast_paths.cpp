// Callees that usually return before they need a frame. Their slow paths throw, walk the stack, and read arguments from
// it, so each shows whether it was entered as by a real call. Training takes few of those paths, and the compared run all.
//@ flags: -fno-ipa-icf -rdynamic
//@ hot: main work
#include <cstdio>
#include <dlfcn.h>
#include <execinfo.h>
#include <stdexcept>

#define KEPT extern "C" __attribute__((noipa))
#define RARELY(condition) __builtin_expect(condition, 0)

static unsigned long rare_below;

KEPT unsigned long depth() {
  void *frames[64];
  return backtrace(frames, 64);
}
KEPT unsigned long fail(unsigned long value) {
  if (value % 2) throw std::runtime_error("odd");
  return value + 1;
}
KEPT unsigned long walks(unsigned long value) {
  if (RARELY(value < rare_below)) return depth() * 1000 + 1;
  return value * 3;
}
KEPT unsigned long throws(unsigned long value) {
  if (RARELY(value < rare_below)) return fail(value) * 7;
  return value ^ 5;
}
KEPT unsigned long sum_of_nine(long a, long b, long c, long d, long e, long f, long g, long h, long i) {
  return a + b + c + d + e + f + g * 3 + h * 5 + i * 7 + depth();
}
// A tail call, whose callee finds its last arguments on the stack.
KEPT unsigned long forwards(long a, long b, long c, long d, long e, long f, long g, long h, long i) {
  return a % 16 ? a + b : sum_of_nine(a + 1, b, c, d, e, f, g, h, i);
}
KEPT unsigned long names_caller(unsigned long value) {
  if (!RARELY(value < rare_below)) return value >> 1;
  Dl_info info;
  return dladdr(__builtin_return_address(0), &info) && info.dli_sname ? info.dli_sname[0] : 0;
}
KEPT unsigned long framed(unsigned long value) { return walks(value) + throws(value * 2) * 3; }

KEPT unsigned long work(unsigned long value) {
  unsigned long sum = walks(value) + names_caller(value) + forwards(value, 2, 3, 4, 5, 6, 7, 8, value * 9);
  try {
    sum += throws(value);
  } catch (const std::runtime_error &) {
    sum += 100;
  }
  return sum + framed(value);
}

int main(int argc, char **) {
  rare_below = argc > 1 ? 1 : 50;
  unsigned long sum = 0;
  for (unsigned long value = 0; value < 2000; value++) sum = sum * 31 + work(value);
  printf("%lu\n", sum);
}
