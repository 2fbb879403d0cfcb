// TensorFlow Lite's elementwise.cc hands std::abs<float> over as a std::function.
#include <cmath>
#include <complex>
#include <functional>

float Apply(std::function<float(float)> function) { return function(-1.0f); }
float Absolute() { return Apply(std::abs<float>); }
