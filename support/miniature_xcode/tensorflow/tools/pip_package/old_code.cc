// This needs both the old headers and the flags that come with them.
#include <cmath>
#include <complex>
#include <functional>

static_assert(_LIBCPP_VERSION == 12000, "these are not the old headers");

std::function<float(float)> Absolute() { return std::abs<float>; }

template <typename T>
struct NeverUsed {
  void Clear() { this->misspelt = nullptr; }
};
