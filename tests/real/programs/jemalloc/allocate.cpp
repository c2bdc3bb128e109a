// Allocates in two threads, leaks one block for a heap profile to show, and has operator new throw.
#include <cstdio>
#include <map>
#include <string>
#include <thread>

char *volatile leaked;

static void fill() {
  std::map<int, std::string> map;
  for (int i = 0; i < 3000; i++)
    map[i % 500] = std::string(i, 'x');
  std::printf("%zu\n", map[7].size());
}

int main(int argc, char **) {
  std::thread(fill).join();
  fill();
  leaked = new char[12345];
  try {
    leaked = new char[size_t(argc) << 60];
  } catch (const std::bad_alloc &) {
    std::puts("bad_alloc");
  }
}
