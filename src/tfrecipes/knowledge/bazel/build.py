"""The plan that every source build shares, from the checks to the proven wheel.

`Build.plan` lists the steps, and the methods below it make them, in the same order. The actions
are values from `model/bazel.py`, which `engine/bazel/` runs.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from tfrecipes.knowledge.bazel.compilers import Compiler, missing_features, uses_avx512
from tfrecipes.knowledge.bazel.options import (
    GB_FOR_BAZEL,
    GB_PER_JOB,
    BuildOptions,
    local_jobs,
    resource_flags,
    validate,
)
from tfrecipes.knowledge.bazel.release import Release, source_url
from tfrecipes.knowledge.windows import BUILD_IN_WSL
from tfrecipes.model import (
    WORK,
    Action,
    BadInput,
    CondaEnvironment,
    CondaLock,
    Download,
    Environment,
    Install,
    Job,
    Machine,
    Plan,
    Probe,
    Ref,
    Require,
    Smoke,
    Step,
    Text,
    Unpack,
    Use,
    join,
    minor,
    version_tuple,
)
from tfrecipes.model.bazel import (
    TOOLCHAIN_VARIABLE,
    Canary,
    CheckBazel,
    CheckBuild,
    CheckRoom,
    Compile,
    Configure,
    Fetch,
    Package,
    Patch,
    PatchedTree,
    Workspace,
)
from tfrecipes.tables import releases
from tfrecipes.tables.cpus import Cpu, target_cpu

#: An estimate for a whole build, and the least that even a resumed one needs.
DISK_GB = 15
_RESUME_GB = 4
#: The build recipe for each system and architecture.
_BUILDS = {
    ("macos", "arm64"): "build-m1",
    ("macos", "x86_64"): "build-cuda-macos",
    ("linux", "x86_64"): "build-old-cpu",
}

#: The build's own Python environment, the patched copy of the source, and patchelf's environment.
TOOLS = WORK / "python"
TREE = WORK / "tree"
PATCHELF = WORK / "patchelf"
#: What the steps find as they run: the paths of Bazel and of the wheel, and the toolchain's hash.
BAZEL = Ref("bazel")
WHEEL = Ref("wheel")
TOOLCHAIN = Ref("toolchain")

#: Answers to all that `configure` asks, except about Python, the CPU and the compiler.
_ANSWERS = {
    "USE_DEFAULT_PYTHON_LIB_PATH": "1",
    "TF_ENABLE_XLA": "1",
    "TF_NEED_OPENCL_SYCL": "0",
    "TF_NEED_ROCM": "0",
    "TF_NEED_CUDA": "0",
    "TF_DOWNLOAD_CLANG": "0",
    "TF_SET_ANDROID_WORKSPACE": "0",
    "TF_CONFIGURE_IOS": "0",
}


def other_build(machine: Machine, refused: Release) -> str:
    """Return the fix for a `Require` that refuses this machine: the build recipe that suits it."""
    if machine.os == "windows":
        return BUILD_IN_WSL
    recipe = _BUILDS.get((machine.os, machine.arch), refused.recipe)
    if recipe == refused.recipe:
        return "Build on another machine."
    return f"To build from source here, run `tfrecipes {recipe}`."


def python_for(release: Release, options: BuildOptions, machine: Machine) -> str:
    """Return the Python to build for: `--python`, or the release's first that the machine has.

    It also validates the shared flags, so call it first. It raises `BadInput` for a wrong one.
    """
    validate(options)
    known = releases.pythons(release.version)
    if options.python and options.python not in known and release.is_pinned_source(options):
        raise BadInput(
            f"TensorFlow {release.version} does not support Python {options.python}.",
            f"Choose from: {', '.join(known)}.",
        )
    if options.python:
        return options.python
    for python in release.pythons:
        if python in machine.python_minors:
            return python
    return release.pythons[0]


@dataclass(frozen=True)
class Build:
    """What a recipe decides about its build. `plan` turns that into steps.

    The fields up to `smoke` are required. A simple build needs none of the others.
    """

    #: What to build, from `Release.from_pins`.
    release: Release
    #: The machine and the options that the recipe's `plan` was given.
    machine: Machine
    options: BuildOptions
    #: The Python to build for, from `python_for`.
    python: str
    #: The CPU that will run the wheel, from `target`.
    cpu: Cpu
    #: The compiler's flags for that CPU, from `cpu_flags`.
    cpu_flags: tuple[str, ...]
    #: From `gcc_for` or `xcode.apple_clang`.
    compiler: Compiler
    #: What the recipe requires of the machine. Memory, disk, git and patch are checked anyway.
    requires: tuple[Action, ...]
    #: The model of the smoke test, and where it must run.
    smoke: Smoke
    #: Steps that check or set up the system, before the build's own.
    preparations: tuple[Step, ...] = ()
    #: The downloads of those `patches` that are not in the recipe's folder.
    downloads: tuple[Download, ...] = ()
    #: Diffs for a copy of the source. The user's `--patch` files are applied after them.
    patches: tuple[Patch, ...] = ()
    #: Steps that build the packages that have no wheel, from `wheels.use`.
    dependencies: tuple[Step | Use, ...] = ()
    #: The wheels that those steps make, from `wheels.built`.
    wheels: tuple[Text, ...] = ()
    #: Variables that answer `configure`. They override the usual answers: XLA, and no GPU.
    answers: Mapping[str, Text] = field(default_factory=dict)
    #: More flags for `bazel build`.
    flags: tuple[Text, ...] = ()
    #: Sentences to print with the result.
    notes: tuple[str, ...] = ()
    #: Bazel's labels of the C and C++ libraries that a new compiler is likeliest to reject.
    #: They are compiled first, so that such a compiler fails early.
    canaries: tuple[str, ...] = ()
    #: What to tell the user once the machine has passed, before anything slow starts.
    notices: tuple[Action, ...] = ()

    def plan(self) -> Plan:
        """Return every step, from checking the machine to training a model with the new wheel."""
        self._refuse_other_release()
        steps = (
            self._require_step(),
            *self.preparations,
            self._source_step(),
            self._bazel_step(),
            self._patch_step(),
            *self._compiler_steps(),
            *self._environment_steps(),
            self._check_step(),
            self._configure_step(),
            *self._compile_steps(),
            self._package_step(),
            *self._proof_steps(),
        )
        return Plan(steps, env=self._env_name(), work=self._work_name(), notes=self._notes())

    def _refuse_other_release(self) -> None:
        """Refuse a `--tf` that the recipe has not applied with `release_for`."""
        release = self.release
        if self.options.ref or self.options.source:
            return
        if not release.version.startswith(self.options.tf):
            raise BadInput(f"{release.recipe} builds only {release.version}.", "Leave --tf out.")

    def _require_step(self) -> Step:
        machine = self.machine
        memory_gb = GB_FOR_BAZEL + GB_PER_JOB
        memory = Require(
            round(machine.memory_gb) >= memory_gb,
            what=f"{memory_gb} GB of memory",
            cause=f"The build needs {memory_gb} GB of memory, and this machine has "
            f"{machine.memory_gb:g} GB.",
            fix="Build on a larger machine, naming this one's CPU with --cpu.",
        )
        disk = Require(
            machine.disk_free_gb >= _RESUME_GB,
            what=f"{_RESUME_GB} GB of free disk, even to resume",
            cause=f"The build needs about {DISK_GB} GB of disk, and {machine.disk_free_gb:g} GB "
            "is free.",
            fix="Free some space (`tfrecipes clean`), or set TFRECIPES_HOME to a larger disk.",
        )
        actions = (
            *self.requires,
            memory,
            disk,
            _tool_probe("git", machine),
            _tool_probe("patch", machine),
            CheckRoom(self._workspace.outputs, DISK_GB),
            *self.notices,
        )
        return Step("require", "Check the machine", actions)

    def _source_step(self) -> Step:
        release = self.release
        options = self.options
        actions: list[Action] = []
        if not options.source:
            url = source_url(options.ref or f"v{release.version}")
            # Only the pinned release has a known checksum.
            sha256 = release.sha256 if self._is_pinned else ""
            archive = Ref("source archive")
            actions.append(Download(url, sha256, archive))
            actions.append(Unpack(archive, self._source, strip=1))
        users_bazel = str(options.bazel or "")
        actions.append(CheckBazel(self._source, users_bazel, release.bazel, release.waiver))
        return Step("source", "Fetch TensorFlow's source", tuple(actions), needs=())

    def _bazel_step(self) -> Step:
        release = self.release
        actions: tuple[Action, ...]
        if not self.options.bazel:
            actions = (Download(release.bazel_url, release.bazel_sha256, BAZEL, executable=True),)
        elif self._is_pinned:
            actions = (_bazel_probe(self._bazel, release),)
        else:
            actions = ()  # Only the source tree says which Bazel versions it accepts.
        return Step("bazel", "Fetch Bazel", actions, needs=())

    def _patch_step(self) -> Step:
        users_patches = [Patch(file) for file in self.options.patch]
        tree = PatchedTree(self._source, TREE, (*self.patches, *users_patches))
        actions = (*self.downloads, tree)
        return Step("patch", "Copy and patch the source", actions, needs=("source",))

    def _compiler_steps(self) -> list[Step]:
        actions = list(self.compiler.actions)
        if self._needs_patchelf:
            lock = CondaLock("toolchain", "patchelf-linux-x86_64")
            actions.append(CondaEnvironment(lock, at=PATCHELF))
        if not actions:
            return []
        return [Step("compiler", "Set up the compiler", tuple(actions), needs=("require",))]

    def _environment_steps(self) -> list[Step | Use]:
        """Return the steps that set up the build's own environment.

        Its path never changes, so that Bazel's earlier results stay valid.
        """
        create = Environment(self.python, at=TOOLS)
        install = replace(self._locked_packages, into=TOOLS)
        summary = "Make the build's own Python environment"
        if not self.dependencies:
            return [Step("env", summary, (create, install), needs=("require",))]
        # The install takes the wheels that the dependencies' steps build, so it comes after them.
        return [
            Step("env", summary, (create,), needs=("require",)),
            *self.dependencies,
            Step("packages", "Install the locked packages in the build's environment", (install,)),
        ]

    def _check_step(self) -> Step:
        check = CheckBuild(
            self._workspace,
            bazel=CheckBazel(TREE, self._bazel, waiver=self.release.waiver),
            compiler=self.compiler.path,
            flags=self.cpu_flags,
            saves=TOOLCHAIN,
        )
        return Step("check", "Check all that the compile needs", (check,))

    def _configure_step(self) -> Step:
        answers: dict[str, Text] = {
            "PYTHON_BIN_PATH": self._workspace.python,
            "CC_OPT_FLAGS": " ".join([*self.cpu_flags, "-Wno-sign-compare"]),
            **_ANSWERS,
        }
        if self.release.era.asks_for_clang and self.machine.os == "linux":
            if self.compiler.family == "clang":
                answers["TF_NEED_CLANG"] = "1"
                answers["CLANG_COMPILER_PATH"] = self.compiler.path
            else:
                answers["TF_NEED_CLANG"] = "0"
        if self.release.waiver:
            answers["TF_IGNORE_MAX_BAZEL_VERSION"] = "1"
        answers.update(self.answers)
        configure = Configure(self._workspace, answers)
        return Step("configure", "Answer configure, and verify what it wrote", (configure,))

    def _compile_steps(self) -> list[Step]:
        workspace = self._workspace
        flags = self._bazel_flags()
        fetch = Fetch(workspace, flags, TOOLCHAIN)
        canary = Canary(workspace, flags, TOOLCHAIN, self.canaries)
        compile_all = Compile(workspace, flags, TOOLCHAIN)
        return [
            Step("fetch", "Download all of Bazel's dependencies", (fetch,)),
            Step("canary", "Compile the riskiest dependencies, and link a library", (canary,)),
            Step("compile", "Compile with Bazel", (compile_all,)),
        ]

    def _bazel_flags(self) -> tuple[Text, ...]:
        """Return the flags of `bazel build`. A later flag wins, so the user's own come last."""
        era = self.release.era
        bazel_version = version_tuple(self.release.bazel)

        flags: list[Text] = ["--config=opt"]
        flags += [f"--config={name}" for name in era.configs]
        if era.hermetic_python:
            # The variable was renamed, and each release ignores the other name.
            flags.append(f"--repo_env=TF_PYTHON_VERSION={self.python}")
            flags.append(f"--repo_env=HERMETIC_PYTHON_VERSION={self.python}")
        if era.makes_wheel:
            flags.append("--repo_env=WHEEL_NAME=tensorflow")
        flags += self.flags

        # The build's own tools link most of TensorFlow, which Bazel would compile a second time.
        # They can share the wheel's objects if this CPU runs those. From Bazel 6 on, they cannot.
        if self.machine.os == "linux" and not self._missing_features and bazel_version < (6,):
            flags.append("--distinct_host_configuration=false")

        for workaround in self.compiler.workarounds:
            flags.append(f"--copt={workaround}")
            flags.append(f"--host_copt={workaround}")

        # Bazel does not watch the compiler, Python or numpy, so their hash is part of each action.
        toolchain = join(f"{TOOLCHAIN_VARIABLE}=", TOOLCHAIN)
        flags.append(join("--action_env=", toolchain))
        if bazel_version >= (3, 7):
            flags.append(join("--host_action_env=", toolchain))

        flags += resource_flags(self.options, self.machine)
        # Plain lines, from which the progress and the errors are read.
        flags += ["--verbose_failures", "--color=no", "--curses=no", "--show_progress_rate_limit=1"]
        flags += self.options.bazel_flag
        return tuple(flags)

    def _package_step(self) -> Step:
        package = Package(
            self._workspace,
            into=WORK / "wheels" / self.cpu.name,
            saves=WHEEL,
            output=str(self.options.output or ""),
        )
        return Step("package", "Make the wheel", (package,))

    def _proof_steps(self) -> list[Step]:
        on_linux = self.machine.os == "linux"
        install: list[Action] = []
        smoke: list[Action] = []
        # A wheel that this CPU cannot run is neither installed nor tested here.
        if not self._missing_features:
            install.append(Environment(self.python))
            install.append(replace(self._locked_packages, wheels=(*self.wheels, WHEEL)))
            smoke.append(self.smoke)
            is_for_other_cpu = on_linux and self.cpu != target_cpu("", self.machine)
            if is_for_other_cpu and not self._uses_avx512:  # qemu has no AVX-512.
                smoke.append(Smoke(emulate=self.cpu.name, optional=True))

        steps = [Step("install", "Install the wheel in a new environment", tuple(install))]
        if on_linux:
            audit = Job("audit.cpu", {"wheel": WHEEL, "cpu": self.cpu.name})
            steps.append(Step("audit", "Check that the target CPU can run the wheel", (audit,)))
        steps.append(Step("smoke", "Train a model", tuple(smoke)))
        return steps

    def _env_name(self) -> str:
        """Return the environment's default name, such as `tf2.1-py3.7-westmere`."""
        label = minor(self.release.version) if self._is_pinned else "-custom"
        name = f"tf{label}-py{self.python}-{self.cpu.name}".replace("_", "-")
        if self.smoke.device == "gpu":
            name += "-cuda"
        return name

    def _work_name(self) -> str:
        """Return the name of the build's folder, in which a later run resumes."""
        release = self.release
        if release.is_default:
            return f"{release.recipe}-py{self.python}"
        return f"{release.recipe}-tf{minor(release.version)}-py{self.python}"

    def _notes(self) -> tuple[str, ...]:
        notes = list(self.compiler.notes)
        jobs = local_jobs(self.machine, self.options.jobs)
        if self.options.jobs > jobs and not self.options.remote_executor:
            notes.append(f"This machine's cores and memory allow {jobs} jobs at once.")
        if self._missing_features:
            missing = ", ".join(self._missing_features)
            notes.append(
                f"This machine lacks {missing}, so the wheel is not installed or "
                f"tested here. Install it on the {self.cpu.name} and run `tfrecipes smoke`."
            )
        if not self.options.output:
            notes.append("`tfrecipes clean --builds` deletes the wheel: copy it with --output DIR.")
        return (*notes, *self.notes)

    # What several steps share.

    @property
    def _is_pinned(self) -> bool:
        """Whether the source is the release's own tag, and not another `--ref` or a `--source`."""
        return self.release.is_pinned_source(self.options)

    @property
    def _source(self) -> Text:
        return str(self.options.source) if self.options.source else WORK / "source"

    @property
    def _bazel(self) -> Text:
        return str(self.options.bazel) if self.options.bazel else BAZEL

    @property
    def _needs_patchelf(self) -> bool:
        return self.release.era.needs_patchelf and self.release.platform == "linux-x86_64"

    @property
    def _locked_packages(self) -> Install:
        lock = self.options.lock.path if self.options.lock else self.release.lock(self.python)
        return Install(lock, wheels=self.wheels)

    @property
    def _uses_avx512(self) -> bool:
        return uses_avx512(self.cpu, self.cpu_flags)

    @property
    def _missing_features(self) -> list[str]:
        """The instruction sets that the wheel may use and this machine lacks."""
        if not self.options.cpu:
            return []
        return missing_features(self.machine, self.cpu, avx512=self._uses_avx512)

    @property
    def _workspace(self) -> Workspace:
        # Bazel's Java heap gets half of the memory, but no less than 2 GB and no more than 4.
        heap_gb = max(2, min(4, round(self.machine.memory_gb) // 2))
        startup = (
            self._bazel,
            "--batch",
            "--nohome_rc",
            "--nosystem_rc",
            join("--output_user_root=", WORK / "bazel"),
            join("--output_base=", WORK / "bazel/out"),
            f"--host_jvm_args=-Xmx{heap_gb}g",
        )
        return Workspace(
            tree=TREE,
            python=TOOLS / "bin/python",
            bazel=startup,
            outputs=WORK / "bazel",
            launchers=WORK / "bin",
            env={"PATH": self._search_path(), **self.compiler.env},
            makes_wheel=self.release.era.makes_wheel,
        )

    def _search_path(self) -> Text:
        """Return the build's PATH, which is fixed: Bazel compiles all again when PATH changes."""
        folders: list[Text] = [WORK / "bin", TOOLS / "bin"]
        if self._needs_patchelf:
            folders.append(PATCHELF / "bin")
        folders += self.compiler.folders
        folders += ["/usr/bin", "/bin"]

        parts: list[Text] = []
        for folder in folders:
            if folder not in parts:
                parts += [folder, ":"]
        return join(*parts, "/usr/sbin:/sbin:/usr/local/bin")


def _tool_probe(tool: str, machine: Machine) -> Probe:
    """Require a program in the system's folders, since the build does not use the user's PATH."""
    return Probe(
        what=f"{tool}, with which TensorFlow's build fetches and patches its dependencies",
        fix="On a Mac it comes with Xcode." if machine.os == "macos" else "",
        argv=("/usr/bin/env", "PATH=/usr/bin:/bin:/usr/local/bin", tool, "--version"),
        install=("sudo", "apt-get", "install", "-y", tool) if machine.os == "linux" else (),
    )


def _bazel_probe(bazel: Text, release: Release) -> Probe:
    """Require that the user's own Bazel is one that the release accepts."""
    lowest, highest = release.bazel_range
    if release.waiver:
        highest = ""
    return Probe(
        what=f"Bazel {lowest} to {highest}" if highest else f"Bazel {lowest} or newer",
        fix=f"Leave --bazel out, and Bazel {release.bazel} is downloaded.",
        argv=(bazel, "--version"),
        pattern=r"^bazel (\d+\.\d+\.\d+)",
        at_least=lowest,
        at_most=highest,
    )
