cc_library(
    name = "library",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
)

# There is no linker, so only the objects are made: for the wheel, and for the build's own tools.
filegroup(
    name = "objects",
    srcs = [":library"],
    output_group = "compilation_outputs",
)

genrule(
    name = "build_pip_package",
    srcs = [":objects"],
    outs = ["compiled"],
    cmd = "touch $@",
    tools = [":objects"],
)
