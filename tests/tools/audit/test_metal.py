"""The Metal audit, on Mach-O files from a real linker, laid out as TensorFlow's are."""

import pytest

from support.audit import (
    FRAMEWORK,
    MODULE,
    MODULE_ID,
    PLUGIN,
    dylib,
    elf,
    environment,
    fat,
    reexport,
    wheel,
)
from tfrecipes.engine import jobs
from tfrecipes.engine.execution import Execution
from tfrecipes.envs.prefixes import Prefix
from tfrecipes.model import BadInput, StepFailed
from tfrecipes.system.work_context import WorkContext
from tfrecipes.tables.profiles import PROFILES
from tfrecipes.tools.audit import metal
from tfrecipes.tools.audit.macho import is_tensorflows

TAG = "cp39-cp39-macosx_11_0_arm64"
FRAMEWORK_ID = "@rpath/libtensorflow_framework.2.dylib"
LOG = "__ZN3tsl8internal10LogMessageC1EPKcii"
GLOBAL = ("_TF_NewStatus", "_TF_NewStatusWithMessage")
LOCAL = ("_TF_GetInputPropertiesList", LOG)


def tensorflow(folder, *, shared=GLOBAL, own=LOCAL, name=MODULE_ID, arch="arm64"):
    """A module that Python opens privately, and the framework library that it loads."""
    folder.mkdir(exist_ok=True)
    common = {"arch": arch, "macos": "11.0"}
    library = dylib(folder / "framework.dylib", FRAMEWORK_ID, exports=shared, **common)
    links = [library, "-Wl,-rpath,@loader_path/.."]
    module = dylib(folder / "module.dylib", name, exports=own, links=links, **common)
    return {MODULE: module, FRAMEWORK: library}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    """The TensorFlow that each plugin is built against."""
    return tensorflow(tmp_path_factory.mktemp("base"))


@pytest.fixture
def plugin(base, tmp_path):
    """A plugin whose imports are two-level if the module exports them, and otherwise flat."""

    def link(against=base[MODULE], **parts):
        links = [against, "-Wl,-rpath,@loader_path/../_solib_darwin_arm64"]
        parts.setdefault("calls", ["_TF_NewStatus", LOG, "_objc_msgSend"])
        return {PLUGIN: dylib(tmp_path / "plugin", "libmetal_plugin.dylib", links=links, **parts)}

    return link


@pytest.fixture
def audit(tmp_path):
    def run(tensorflow_files, plugin_files, macos=""):
        first = wheel(tmp_path, "tensorflow", tensorflow_files, tag=TAG)
        return metal.audit_wheels(first, wheel(tmp_path, "metal", plugin_files, tag=TAG), macos)

    return run


def named(report):
    return [(problem.kind, problem.name) for problem in report.problems]


def test_a_matching_pair_loads_on_the_macos_that_its_binary_declares(audit, base, plugin):
    files = plugin(macos="12.3", weak=["_TF_FromTheFuture"])
    report = audit(base, files, "12.3")
    assert report.summary == "The plugin will load on macOS 12.3 or later (arm64)."
    assert named(audit(base, files, "12.2.1")) == [("macos", "12.3")]
    assert audit(base, plugin(macos="13.0"), "13").ok


def test_a_flat_import_does_not_see_the_privately_opened_module(audit, base, plugin, tmp_path):
    newer = tensorflow(tmp_path / "newer", shared=(*GLOBAL, *LOCAL), own=())
    files = plugin(newer[MODULE], calls=["_TF_GetInputPropertiesList"])
    assert audit(newer, files).ok
    assert named(audit(base, files)) == [("symbol", "_TF_GetInputPropertiesList")]


def test_a_two_level_import_is_sought_only_in_its_library(audit, plugin, tmp_path):
    moved = {"shared": (*GLOBAL, LOG), "own": ()}
    files = tensorflow(tmp_path / "moved", **moved)
    assert named(audit(files, plugin())) == [("symbol", LOG)]
    reexport(files[MODULE], FRAMEWORK_ID)
    assert audit(files, plugin()).ok


def test_a_prefix_or_an_extension_of_an_export_is_not_that_export(audit, base, plugin):
    names = ["_TF_New", "_TF_NewStatusWith", "_TF_NewStatusWithMessages"]
    report = audit(base, plugin(calls=[*GLOBAL, *names]))
    assert sorted(named(report)) == [("symbol", name) for name in names]


def test_the_first_problem_is_the_first_that_dyld_binds(audit, base, plugin):
    report = audit(base, plugin(calls=["_TF_A"], pointers=["_TF_Z"]))
    assert named(report) == [("symbol", "_TF_Z"), ("symbol", "_TF_A")]
    assert report.summary == "The plugin will not load: it needs _TF_Z."


def test_a_library_is_found_by_install_name_or_through_an_rpath(audit, plugin, tmp_path):
    renamed = tensorflow(tmp_path / "renamed", name="@rpath/lib_pywrap_shared_object.dylib")
    assert named(audit(renamed, plugin())) == [("library", MODULE_ID)]

    prefix = Prefix(environment(tmp_path / "env", {**renamed, **plugin()}))
    assert not metal.audit_environment(prefix).ok
    link = prefix.site_packages / "_solib_darwin_arm64/_pywrap_tensorflow_internal.so"
    link.parent.mkdir()
    link.symlink_to(prefix.site_packages / MODULE)
    assert metal.audit_environment(prefix).ok


def test_a_tensorflow_that_lost_its_own_library(audit, base, plugin):
    report = audit({MODULE: base[MODULE]}, plugin())
    assert named(report) == [("library", FRAMEWORK_ID)]
    assert report.problems[0].file == MODULE


def test_conda_keeps_libraries_in_the_prefix(base, plugin, tmp_path):
    files = {MODULE: base[MODULE], "../../libtensorflow_framework.2.dylib": base[FRAMEWORK]}
    prefix = environment(tmp_path / "conda", {**files, **plugin()}, conda=True)
    assert metal.audit_environment(Prefix(prefix)).ok


def test_each_slice_of_a_fat_file_is_judged_by_itself(audit, base, plugin, tmp_path):
    intel = tensorflow(tmp_path / "intel", arch="x86_64")
    thin = plugin(intel[MODULE], arch="x86_64", calls=["_TF_IntelOnly"])[PLUGIN]
    assert [problem.kind for problem in audit(base, {PLUGIN: thin}).problems] == ["architecture"]

    both = fat(thin.read_bytes(), plugin()[PLUGIN])
    assert audit(base, {PLUGIN: both}).facts["architectures"] == ["arm64"]
    assert audit(base, {PLUGIN: both}).ok
    assert named(audit(intel, {PLUGIN: both})) == [("symbol", "_TF_IntelOnly")]


@pytest.mark.parametrize(
    ("symbol", "ours"),
    [
        ("_TF_NewStatus", True),
        ("_TFE_NewOp", True),
        (LOG, True),
        ("__ZNK6google8protobuf7Message11DebugStringEv", True),
        ("__ZTVN10tensorflow7NodeDefE", True),
        ("_objc_msgSend", False),
        ("_OBJC_CLASS_$_MPSGraph", False),
        ("___cxa_throw", False),
        ("__Znwm", False),
        ("__ZdlPv", False),
        ("__ZNSt3__15mutex4lockEv", False),
        ("__ZNKSt9exception4whatEv", False),
        ("__ZSt9terminatev", False),
        ("__ZTISt12length_error", False),
        ("__ZTVN10__cxxabiv117__class_type_infoE", False),
        ("__ZTIi", False),
    ],
)
def test_which_flat_imports_macos_provides(symbol, ours):
    assert is_tensorflows(symbol) == ours


def test_the_command_on_wheels_and_on_an_environment(cli, base, plugin, tmp_path):
    first = wheel(tmp_path, "tensorflow", base, tag=TAG, stored=True)
    good = wheel(tmp_path, "good", plugin(macos="12.1"), tag="cp311-cp311-macosx_12_0_arm64")
    done = cli("audit", first, "--plugin", good, "--json")
    assert (done.returncode, done.json["problems"], done.json["macos"]) == (0, [], "12.1")
    assert "different Pythons" in done.json["notes"][-1]

    done = cli("audit", first, "--plugin", good, "--machine", "m1-big-sur")
    assert done.returncode == 1
    assert "needs macOS 12.1" in done.stdout

    done = cli("audit", first)
    assert done.returncode == 0
    assert "TensorFlow will load on macOS 11.0" in done.stdout

    prefix = environment(tmp_path / "my 环境", {**base, **plugin(calls=["_TF_Gone"])})
    done = cli("audit", "--env", prefix, "--json")
    assert (done.returncode, done.json["ok"]) == (1, False)
    assert [problem["name"] for problem in done.json["problems"]] == ["_TF_Gone"]
    assert cli("audit", "--env", prefix, "--plugin", good).returncode == 0


def test_the_job_holds_the_plugin_to_the_machines_macos(base, plugin, tmp_path):
    prefix = environment(tmp_path / "env", {**base, **plugin(macos="12.1")})
    assert (
        jobs.metal(Execution(PROFILES["m1"], WorkContext(log=tmp_path / "log")), str(prefix))[
            "macos"
        ]
        == "12.1"
    )
    with pytest.raises(StepFailed, match=r"built for macOS 12\.1"):
        jobs.metal(
            Execution(PROFILES["m1-big-sur"], WorkContext(log=tmp_path / "log")), str(prefix)
        )


def test_wheels_that_are_not_a_mac_pair_say_what_they_are(base, plugin, tmp_path):
    good, metal_wheel = wheel(tmp_path, "tf", base), wheel(tmp_path, "metal", plugin())
    linux = wheel(tmp_path, "linux", {MODULE: elf(tmp_path / "e.so", "int n;")})
    windows = wheel(tmp_path, "windows", {MODULE.replace(".so", ".pyd"): b"MZ" + bytes(100)})
    meta = wheel(tmp_path, "meta", {}, requires=['tensorflow ==2.16.2 ; os_name == "posix"'])
    cut = wheel(tmp_path, "cut", {**base, MODULE: base[MODULE].read_bytes()[:100]})
    circular = wheel(tmp_path, "tensorflow_macos", {}, requires=["tensorflow-macos ==1.0"])
    pairs = {
        "macos.* is an empty wheel": (circular, metal_wheel),
        "is for Linux": (linux, metal_wheel),
        "is for Windows": (windows, metal_wheel),
        "only depends on tensorflow ==2.16.2": (meta, metal_wheel),
        "it is an empty wheel": (wheel(tmp_path, "empty", {}), metal_wheel),
        "it is a plugin": (metal_wheel, good),
        "contains no Metal plugin": (good, good),
        "not a 64-bit Mach-O file": (good, wheel(tmp_path, "junk", {PLUGIN: b""})),
        "points past its own end": (cut, metal_wheel),
    }
    for said, pair in pairs.items():
        with pytest.raises(BadInput, match=said):
            metal.audit_wheels(*pair)
