// Switches to a fiber and back. With an argument, then throws inside the suspended fiber, as Boost does to destroy one.
// The library's three entry points are declared here because Boost's headers are a very large download.
#include <cstdio>

struct Transfer {
  void *context;
  void *data;
};
extern "C" {
void *make_fcontext(void *stack_top, size_t size, void (*start)(Transfer));
Transfer jump_fcontext(void *to, void *data);
Transfer ontop_fcontext(void *to, void *data, Transfer (*function)(Transfer));
}

static void count(Transfer from) {
  try {
    for (long i = 0;; i++)
      from = jump_fcontext(from.context, reinterpret_cast<void *>(i));
  } catch (const Transfer &thrower) {
    std::puts("unwound");
    from = thrower;
  }
  // Returning leads to a label in make_fcontext that calls _exit(0).
  std::fflush(stdout);
}

int main(int argc, char **) {
  alignas(16) static char stack[1 << 16];
  Transfer fiber{make_fcontext(stack + sizeof stack, sizeof stack, count), nullptr};
  for (int i = 0; i < 5; i++) {
    fiber = jump_fcontext(fiber.context, nullptr);
    std::printf("%ld\n", reinterpret_cast<long>(fiber.data));
  }
  if (argc > 1)
    ontop_fcontext(fiber.context, nullptr, [](Transfer from) -> Transfer { throw from; });
}
