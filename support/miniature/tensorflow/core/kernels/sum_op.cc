#include "tensorflow/core/kernels/kernels.h"

namespace tensorflow {

float Sum(const float* values, int count) {
  float total = 0.0f;
  for (int i = 0; i < count; ++i) total += values[i];
  return total;
}

}  // namespace tensorflow
