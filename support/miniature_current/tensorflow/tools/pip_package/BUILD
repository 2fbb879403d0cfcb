load("@local_config_python//:py_version.bzl", "PYTHON_TAG", "WHEEL_NAME")
load("//tensorflow:tf_version.bzl", "TF_VERSION")

genrule(
    name = "wheel",
    srcs = [
        "make_wheel.sh",
        "setup.py.tpl",
        "//tensorflow:__init__.py",
        "//tensorflow/python:_pywrap_tensorflow_internal.so",
        "//tensorflow/python:api.py",
    ],
    outs = ["wheel_house/{0}-{1}-{2}-{2}-linux_x86_64.whl".format(WHEEL_NAME, TF_VERSION, PYTHON_TAG)],
    cmd = "bash $(SRCS) %s $@" % TF_VERSION,
)
