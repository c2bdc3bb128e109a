// Virtual calls, a switch, exceptions and a function pointer, for clang's options that leave unusual references to code.
//
//@ hot: main choose drive
#include <cstdio>
#include <stdexcept>

struct Shape {
  virtual int first(int x) { return x % 3 ? x * 3 + 1 : x / 3; }
  virtual int second(int x) { return x % 5 ? x - 4 : x / 5; }
  virtual int third(int x) { return x % 7 ? x ^ 11 : x / 7; }
};

namespace {
struct Faulty : Shape {
  int first(int x) override {
    if (x % 7 == 0)
      throw std::runtime_error("seven");
    return x / 3;
  }
  int third(int x) override { return x % 9 ? x * 13 : x / 9; }
};
} // namespace

extern "C" __attribute__((noinline)) int choose(int x) {
  switch (x % 9) {
  case 0: return x * 3;
  case 1: return std::printf("%d\n", x);
  case 2: return x ^ 5;
  case 3: return x / 7;
  case 4: return 9;
  case 5: return x << 3;
  default: return -x;
  }
}

int (*volatile pointer)(int) = choose;

extern "C" __attribute__((noinline)) int drive(Shape *shape, int rounds) {
  int sum = 0;
  for (int i = 0; i < rounds; i++) {
    try {
      sum += shape->first(i);
    } catch (std::exception &) {
      sum--;
    }
    if (i % 3)
      sum += pointer(i) + shape->second(i) + shape->third(i);
  }
  return sum;
}

int main() {
  Shape plain;
  Faulty faulty;
  std::printf("%d\n", drive(&plain, 50) + drive(&faulty, 50));
}
