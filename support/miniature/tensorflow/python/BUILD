cc_binary(
    name = "_pywrap_tensorflow_internal.so",
    srcs = ["pywrap_tensorflow.cc"],
    linkshared = True,
    visibility = ["//visibility:public"],
    deps = [
        "//tensorflow/core/kernels",
        "@boringssl//:crypto",
        "@local_config_python//:headers",
    ],
)

# As in TensorFlow, the build writes the public API by loading the library with `python`.
genrule(
    name = "generate_api",
    srcs = ["create_python_api.py"],
    outs = ["api.py"],
    cmd = "python $< $(location :_pywrap_tensorflow_internal.so) > $@",
    tools = [":_pywrap_tensorflow_internal.so"],
    visibility = ["//visibility:public"],
)
