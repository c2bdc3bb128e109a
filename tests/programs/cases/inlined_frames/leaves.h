namespace shapes {
struct Table {
  const int *cells;
  int size;
  int fetch(int index) const;
};
}  // namespace shapes

extern "C" int mix(int seed, int times);
