#include <Python.h>
#include <numpy/numpyconfig.h>

#include <condition_variable>
#include <vector>

#include "tensorflow/core/kernels/kernels.h"

extern "C" int CRYPTO_one();

namespace {

// Like TensorFlow's kernel registrations, this runs when the library is loaded.
volatile float half = 0.5f;
const float kScale = half * 2.0f * CRYPTO_one();

PyObject* SumOfSquares(PyObject*, PyObject* arguments) {
  unsigned short count;
  if (!PyArg_ParseTuple(arguments, "H", &count)) return nullptr;
  std::vector<float> values(count);
  tensorflow::Fill(values.data(), count);
  tensorflow::Square(values.data(), count);
  return PyFloat_FromDouble(kScale * tensorflow::Sum(values.data(), count));
}

PyObject* BuildInfo(PyObject*, PyObject*) {
  const char* features = ""
#ifdef __SSE4_2__
      " sse4_2"
#endif
#ifdef __AVX__
      " avx"
#endif
#ifdef __AVX2__
      " avx2"
#endif
#ifdef __AVX512F__
      " avx512f"
#endif
#ifdef GOOGLE_CUDA
      " cuda"
#endif
      ;
  return Py_BuildValue("{sssssi}", "features", features, "compiler", __VERSION__, "numpy_api",
                       NPY_API_VERSION);
}

PyMethodDef methods[] = {
    {"sum_of_squares", SumOfSquares, METH_VARARGS, "1*1 + 2*2 + ... + n*n."},
    {"build_info", BuildInfo, METH_NOARGS, "What this was compiled with."},
    {},
};
PyModuleDef module = {PyModuleDef_HEAD_INIT, "_pywrap_tensorflow_internal", nullptr, -1, methods};

}  // namespace

// TensorFlow's thread pools call this, and GCC 12's libstdc++ gave it a new symbol version.
void Wait(std::condition_variable& ready, std::unique_lock<std::mutex>& lock) { ready.wait(lock); }

PyMODINIT_FUNC PyInit__pywrap_tensorflow_internal() { return PyModule_Create(&module); }
