#pragma once

namespace tensorflow {

void Fill(float* values, int count);
void Square(float* values, int count);
float Sum(const float* values, int count);

}  // namespace tensorflow
