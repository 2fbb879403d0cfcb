// libc++ once had an allocator for constant elements.
#include <vector>

int First() {
  std::vector<const int> values = {1, 2};
  return values[0];
}
