// Something for each pass that changes code, and beside it something that the pass must leave alone.
//@ flags: -fno-ipa-icf -fno-devirtualize -fno-optimize-sibling-calls --param=case-values-threshold=4
//@ hot: main dispatch choose
#include <cstdio>
#include <cstdlib>
#include <stdexcept>

#define KEPT extern "C" __attribute__((noipa))

unsigned counter, other_counter;

KEPT unsigned leaf(unsigned value) { return value ^ value >> 7; }
KEPT unsigned leaf_twin(unsigned value) { return value ^ value >> 7; }
KEPT unsigned taken_twin(unsigned value) { return value * 0x1234567 + 3; }
KEPT unsigned other_taken_twin(unsigned value) { return value * 0x1234567 + 3; }
// The same instructions, on other data.
KEPT unsigned count(unsigned value) { return counter += value; }
KEPT unsigned count_other(unsigned value) { return other_counter += value; }

KEPT unsigned looping_leaf(unsigned value) {
  unsigned steps = 0;
  for (value |= 1; value > 100; steps++) value = value & 2 ? value / 3 : value / 2;
  return steps;
}
KEPT unsigned stack_leaf(unsigned value) {
  volatile unsigned slots[4] = {value, 1, 2, 3};
  return slots[value & 3];
}
KEPT void *return_address() { return __builtin_return_address(0); }

KEPT void fail(unsigned value) {
  if (value % 5 == 1) throw std::runtime_error("runtime");
  if (value % 5 == 2) throw std::logic_error("logic");
}
// The first two are identical once their callees are folded. The third differs only in its exception table.
#define GUARD(name, callee, type) \
  KEPT unsigned name(unsigned value) { try { fail(value); } catch (const type &) { return 9; } return callee(value) + 1; }
GUARD(guard, leaf, std::runtime_error)
GUARD(guard_twin, leaf_twin, std::runtime_error)
GUARD(guard_other, leaf, std::logic_error)

struct Step {
  virtual unsigned apply(unsigned value) const = 0;
};
struct Usual : Step {
  unsigned apply(unsigned value) const override { return value << 5 | value >> 27; }
};
struct Rare : Step {
  unsigned apply(unsigned value) const override { return fail(value), value + 11; }
};
KEPT unsigned dispatch(const Step *step, unsigned value) {
  try {
    return step->apply(value) + 1;
  } catch (const std::exception &) {
    return value + 5;
  }
}

KEPT unsigned choose(unsigned code, unsigned value) {
  switch (code) {
    case 0: return leaf(value) + 1;
    case 1: return leaf_twin(value) * 3;
    case 2: return looping_leaf(value) + value;
    case 3: return value + strtoul("17", nullptr, 10);
    case 4: return count(value) - count_other(value + 1);
    case 5: return stack_leaf(value) + value;
    case 6: return taken_twin(value) - other_taken_twin(~value);
    default: return value;
  }
}

int main(int argc, char **) {
  Usual usual;
  Rare rare;
  unsigned value = 1, sum = 0;
  for (unsigned i = 0; i < 3000; i++) {
    value = choose(i % 4 ? 2 : i / 4 % 8, value + i);
    sum += dispatch(i % 10 ? static_cast<Step *>(&usual) : &rare, value);
  }
  for (unsigned i = 0; i < 10; i++) {
    try { sum += guard(i); } catch (const std::exception &) { sum += 100; }
    try { sum += guard_twin(i); } catch (const std::exception &) { sum += 1000; }
    try { sum += 7 * guard_other(i) * i; } catch (const std::exception &) { sum += 10000; }
  }
  printf("%u %u %d\n", value, sum, return_address() != return_address());
  unsigned (*volatile first)(unsigned) = taken_twin, (*volatile second)(unsigned) = other_taken_twin;
  printf("%u\n", first(argc > 9) + second(2));
  fprintf(stderr, "%s\n", first == second ? "shared" : "distinct");
}
