# Only the Mac builds' canary compiles this. As in TensorFlow, it is private to its package.
cc_library(
    name = "builtin_op_kernels",
    srcs = ["elementwise.cc"],
)
