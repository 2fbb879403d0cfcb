cc_library(
    name = "kernels",
    srcs = [
        "fill_op.cc",
        "square_op.cc",
        "sum_op.cc",
    ],
    hdrs = ["kernels.h"],
    visibility = ["//visibility:public"],
)
