"""Asks TensorFlow's questions, and writes the answers as TensorFlow's configure.py does."""

import os
import re
import shutil
import subprocess
import sys

#: The release whose behaviour this follows.
RELEASE = (2, 1)
_TF_MIN_BAZEL_VERSION = "0.27.1"
_TF_MAX_BAZEL_VERSION = "0.29.1"

ROOT = os.path.dirname(os.path.abspath(__file__))
BAZELRC = os.path.join(ROOT, ".tf_configure.bazelrc")


def write(line):
    with open(BAZELRC, "a") as bazelrc:
        print(line, file=bazelrc)


def answer(name, default):
    if os.environ.get(name):
        return os.environ[name]
    try:
        return input(f"Unanswered: {name}? [Default is {default}]: ") or default
    except EOFError:
        return default


def wanted(name, default="n"):
    text = answer(name, default).strip().lower()
    if text not in ("1", "t", "true", "y", "yes", "0", "f", "false", "n", "no"):
        sys.exit(f"{name} must be a boolean, not {text}")
    return text[0] in "1ty"


def pass_on(name, value):
    write(f'build --action_env {name}="{value}"')


def numbers(version):
    return [int(part) for part in version.split("-")[0].split(".")]


def check_bazel():
    if shutil.which("bazel") is None:
        print("Cannot find bazel.")
        sys.exit(0 if RELEASE < (2, 6) else 1)
    if RELEASE < (2, 6):
        command = ["bazel", "--batch", "--bazelrc=/dev/null", "version"]
    else:
        command = ["bazel", "--version"]
    output = subprocess.check_output(command, text=True)
    version = re.search(r"(?:Build label:|bazel) (\d[\d.]+)", output)[1]
    if RELEASE >= (2, 10):
        return
    if numbers(version) < numbers(_TF_MIN_BAZEL_VERSION):
        sys.exit(f"Bazel {version} is too old.")
    too_new = numbers(version) > numbers(_TF_MAX_BAZEL_VERSION)
    if too_new and "TF_IGNORE_MAX_BAZEL_VERSION" not in os.environ:
        sys.exit(f"Bazel {version} is too new.")


def choose_python():
    python = answer("PYTHON_BIN_PATH", sys.executable)
    query = [python, "-c", "import site; print(site.getsitepackages()[0])"]
    library = subprocess.check_output(query, text=True).strip()
    if os.environ.get("PYTHON_LIB_PATH") or os.environ.get("USE_DEFAULT_PYTHON_LIB_PATH") != "1":
        library = answer("PYTHON_LIB_PATH", library)
    pass_on("PYTHON_BIN_PATH", python)
    pass_on("PYTHON_LIB_PATH", library)
    write(f'build --python_path="{python}"')
    with open(os.path.join(ROOT, "tools", "python_bin_path.sh"), "w") as script:
        script.write(f'export PYTHON_BIN_PATH="{python}"')


def choose_cuda():
    if wanted("TF_NEED_TENSORRT"):
        write("build --config=tensorrt")
    for name in ("TF_CUDA_VERSION", "TF_CUDNN_VERSION", "TF_CUDA_PATHS"):
        if name in os.environ:
            pass_on(name, os.environ[name])
    pass_on("TF_CUDA_COMPUTE_CAPABILITIES", answer("TF_CUDA_COMPUTE_CAPABILITIES", "3.5,7.0"))
    if wanted("TF_CUDA_CLANG"):
        write("build --config=cuda_clang")
    else:
        pass_on("GCC_HOST_COMPILER_PATH", answer("GCC_HOST_COMPILER_PATH", shutil.which("gcc")))
        write("build --config=cuda")


def choose_clang():
    clang = answer("CLANG_COMPILER_PATH", shutil.which("clang") or "")
    if not os.path.exists(clang):
        sys.exit(f"There is no clang at {clang}.")
    clang = os.path.realpath(clang)
    pass_on("CLANG_COMPILER_PATH", clang)
    write(f"build --repo_env=CC={clang}")
    write(f"build --repo_env=BAZEL_COMPILER={clang}")


def choose_flags():
    is_old = RELEASE < (2, 4)
    for flag in answer("CC_OPT_FLAGS", "-march=native " * is_old + "-Wno-sign-compare").split():
        write(f"build:opt --copt={flag}")
        if not is_old:
            write(f"build:opt --host_copt={flag}")
    if is_old:
        write("build:opt --host_copt=-march=native")
        write("build:opt --define with_default_optimizations=true")


def main():
    check_bazel()
    open(BAZELRC, "w").close()
    choose_python()
    if RELEASE < (2, 6):
        if wanted("TF_ENABLE_XLA", "y"):
            write("build --config=xla")
        if wanted("TF_NEED_OPENCL_SYCL"):
            write("build --config=sycl")
    elif "TF_ENABLE_XLA" in os.environ:
        write(f"build --define=with_xla_support={str(wanted('TF_ENABLE_XLA')).lower()}")
    if wanted("TF_NEED_ROCM"):
        write("build --config=rocm")
    if wanted("TF_NEED_CUDA"):
        choose_cuda()
    elif RELEASE < (2, 13):
        if wanted("TF_DOWNLOAD_CLANG"):
            write("build --config=download_clang")
    elif sys.platform == "linux" and wanted("TF_NEED_CLANG", "y"):
        choose_clang()
    choose_flags()
    if wanted("TF_SET_ANDROID_WORKSPACE"):
        sys.exit("There is no Android SDK.")
    if RELEASE < (2, 6) or sys.platform == "darwin":
        pass_on("TF_CONFIGURE_IOS", int(wanted("TF_CONFIGURE_IOS")))
    print("Configuration finished")


if __name__ == "__main__":
    main()
