#include "tensorflow/core/kernels/kernels.h"

namespace tensorflow {

void Fill(float* values, int count) {
  for (int i = 0; i < count; ++i) values[i] = i + 1.0f;
}

}  // namespace tensorflow
