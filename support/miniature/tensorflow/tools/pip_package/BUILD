sh_binary(
    name = "build_pip_package",
    srcs = ["build_pip_package.sh"],
    data = [
        "setup.py",
        "//tensorflow:__init__.py",
        "//tensorflow/python:_pywrap_tensorflow_internal.so",
        "//tensorflow/python:api.py",
    ],
)
