#include "tensorflow/core/kernels/kernels.h"

namespace tensorflow {

void Square(float* values, int count) {
  for (int i = 0; i < count; ++i) values[i] *= values[i];
}

}  // namespace tensorflow
