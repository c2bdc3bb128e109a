struct Pair {
  int left, right;
};

extern "C" void here(int value);
extern "C" int leaf(int value);
Pair swapped(Pair pair);
