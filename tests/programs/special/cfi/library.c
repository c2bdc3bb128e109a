// Several functions of one type, so that they share a jump table, and one of another type.
int twice(int x) { return 2 * x; }
int thrice(int x) { return 3 * x; }
int square(int x) { return x * x; }
long other_type(long x, long y) { return x + y; }

void *pick(int index) {
  static void *const all[] = {twice, thrice, square, other_type};
  return all[index];
}
