"""The pipeline that every source build shares, from the checks to the proven wheel."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from tfrecipes.knowledge.bazel.compilers import Compiler, lacking, uses_avx512
from tfrecipes.knowledge.bazel.options import (
    GB_FOR_BAZEL,
    GB_PER_JOB,
    BuildOptions,
    local_jobs,
    resource_flags,
    validate,
)
from tfrecipes.knowledge.bazel.pins import Release, source_url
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
_BOTH_COPTS = ("copt", "host_copt")
_BUILDS = {
    ("macos", "arm64"): "build-m1",
    ("macos", "x86_64"): "build-cuda-macos",
    ("linux", "x86_64"): "build-old-cpu",
}

TOOLS = WORK / "python"
TREE = WORK / "tree"
PATCHELF = WORK / "patchelf"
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
    if options.python and options.python not in known and release.is_chosen(options):
        raise BadInput(
            f"TensorFlow {release.version} does not support Python {options.python}.",
            f"Choose from: {', '.join(known)}.",
        )
    installed = (python for python in release.pythons if python in machine.python_minors)
    return options.python or next(installed, release.pythons[0])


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
        release = self.release
        if (
            self._pinned
            and not self.options.ref
            and not release.version.startswith(self.options.tf)
        ):
            raise BadInput(f"{release.recipe} builds only {release.version}.", "Leave --tf out.")
        wheel = Package(
            self._workspace, WORK / "wheels" / self.cpu.name, WHEEL, str(self.options.output or "")
        )
        patchelf = CondaEnvironment(CondaLock("toolchain", "patchelf-linux-x86_64"), at=PATCHELF)
        programs = (*self.compiler.actions, *([patchelf] if self._needs_patchelf else []))
        compiler = Step("compiler", "Set up the compiler", programs, ("require",))
        steps = (
            Step("require", "Check the machine", (*self._requirements(), *self.notices)),
            *self.preparations,
            Step("source", "Fetch TensorFlow's source", self._fetch_source(), needs=()),
            Step("bazel", "Fetch Bazel", self._fetch_bazel(), needs=()),
            Step("patch", "Copy and patch the source", self._patch(), needs=("source",)),
            *([compiler] if compiler.actions else []),
            *self._tools(),
            Step("check", "Check all that the compile needs", (self._check(),)),
            Step("configure", "Answer configure, and verify what it wrote", (self._configure(),)),
            *self._compile(),
            Step("package", "Make the wheel", (wheel,)),
            *self._proof(),
        )
        label = minor(release.version) if self._pinned else "-custom"
        name = f"tf{label}-py{self.python}-{self.cpu.name}".replace("_", "-")
        if self.smoke.device == "gpu":
            name += "-cuda"
        series = "" if release.is_default else f"-tf{minor(release.version)}"
        work = f"{release.recipe}{series}-py{self.python}"
        return Plan(steps, name, work, (*self._notes(), *self.notes))

    @property
    def _needs_patchelf(self) -> bool:
        return self.release.era.needs_patchelf and self.release.platform == "linux-x86_64"

    @property
    def _pinned(self) -> bool:
        return self.release.is_chosen(self.options)

    @property
    def _source(self) -> Text:
        return str(self.options.source) if self.options.source else WORK / "source"

    @property
    def _bazel(self) -> Text:
        return str(self.options.bazel) if self.options.bazel else BAZEL

    @property
    def _workspace(self) -> Workspace:
        # PATH is fixed, because Bazel compiles everything again whenever PATH changes.
        patchelf = [PATCHELF / "bin"] if self._needs_patchelf else []
        own = (WORK / "bin", TOOLS / "bin", *patchelf, *self.compiler.folders)
        folders = (*own, "/usr/bin", "/bin")
        path = [part for folder in dict.fromkeys(folders) for part in (folder, ":")]
        heap_gb = max(2, min(4, round(self.machine.memory_gb) // 2))
        startup = (
            *(self._bazel, "--batch", "--nohome_rc", "--nosystem_rc"),
            join("--output_user_root=", WORK / "bazel"),
            join("--output_base=", WORK / "bazel/out"),
            f"--host_jvm_args=-Xmx{heap_gb}g",
        )
        env = {"PATH": join(*path, "/usr/sbin:/sbin:/usr/local/bin"), **self.compiler.env}
        places = (TREE, TOOLS / "bin/python", startup, WORK / "bazel", WORK / "bin")
        return Workspace(*places, env, self.release.era.makes_wheel)

    def _requirements(self) -> tuple[Action, ...]:
        machine, memory_gb = self.machine, GB_FOR_BAZEL + GB_PER_JOB
        tools = [
            Probe(
                f"{tool}, with which TensorFlow's build fetches and patches its dependencies",
                "On a Mac it comes with Xcode." if machine.os == "macos" else "",
                ("/usr/bin/env", "PATH=/usr/bin:/bin:/usr/local/bin", tool, "--version"),
                install=("sudo", "apt-get", "install", "-y", tool) if machine.os == "linux" else (),
            )
            for tool in ("git", "patch")
        ]
        return (
            *self.requires,
            Require(
                round(machine.memory_gb) >= memory_gb,
                f"{memory_gb} GB of memory",
                f"The build needs {memory_gb} GB of memory, and this machine has "
                f"{machine.memory_gb:g} GB.",
                "Build on a larger machine, naming this one's CPU with --cpu.",
            ),
            Require(
                machine.disk_free_gb >= _RESUME_GB,
                f"{_RESUME_GB} GB of free disk, even to resume",
                f"The build needs about {DISK_GB} GB of disk, and {machine.disk_free_gb:g} GB "
                "is free.",
                "Free some space (`tfrecipes clean`), or set TFRECIPES_HOME to a larger disk.",
            ),
            *tools,
            CheckRoom(self._workspace.outputs, DISK_GB),
        )

    def _fetch_source(self) -> tuple[Action, ...]:
        release, options = self.release, self.options
        check = CheckBazel(self._source, str(options.bazel or ""), release.bazel, release.waiver)
        if options.source:
            return (check,)
        archive = Ref("source archive")
        url = source_url(options.ref or f"v{release.version}")
        download = Download(url, release.sha256 if self._pinned else "", archive)
        return (download, Unpack(archive, self._source, strip=1), check)

    def _fetch_bazel(self) -> tuple[Action, ...]:
        release = self.release
        if not self.options.bazel:
            return (Download(release.bazel_url, release.bazel_sha256, BAZEL, executable=True),)
        if not self._pinned:  # Only the source tree says which Bazel versions it accepts.
            return ()
        lowest, highest = release.bazel_range
        highest = "" if release.waiver else highest
        probe = Probe(
            f"Bazel {lowest} {f'to {highest}' if highest else 'or newer'}",
            f"Leave --bazel out, and Bazel {release.bazel} is downloaded.",
            (self._bazel, "--version"),
            pattern=r"^bazel (\d+\.\d+\.\d+)",
            at_least=lowest,
            at_most=highest,
        )
        return (probe,)

    def _patch(self) -> tuple[Action, ...]:
        patches = (*self.patches, *(Patch(file) for file in self.options.patch))
        return (*self.downloads, PatchedTree(self._source, TREE, patches))

    @property
    def _packages(self) -> Install:
        lock = self.options.lock.path if self.options.lock else self.release.lock(self.python)
        return Install(lock, wheels=self.wheels)

    def _tools(self) -> tuple[Step | Use, ...]:
        """Return the steps that set up the build's own environment.

        Its path never changes, so that Bazel's earlier results stay valid.
        """
        make, fill = Environment(self.python, at=TOOLS), replace(self._packages, into=TOOLS)
        summary = "Make the build's own Python environment"
        if not self.dependencies:
            return (Step("env", summary, (make, fill), needs=("require",)),)
        return (
            Step("env", summary, (make,), needs=("require",)),
            *self.dependencies,
            Step("packages", "Install the locked packages in the build's environment", (fill,)),
        )

    def _check(self) -> CheckBuild:
        bazel = CheckBazel(TREE, self._bazel, waiver=self.release.waiver)
        return CheckBuild(self._workspace, bazel, self.compiler.path, self.cpu_flags, TOOLCHAIN)

    def _configure(self) -> Configure:
        answers = {
            "PYTHON_BIN_PATH": self._workspace.python,
            "CC_OPT_FLAGS": " ".join([*self.cpu_flags, "-Wno-sign-compare"]),
            **_ANSWERS,
            **self._compiler_answers(),
            **({"TF_IGNORE_MAX_BAZEL_VERSION": "1"} if self.release.waiver else {}),
            **self.answers,
        }
        return Configure(self._workspace, answers)

    def _compiler_answers(self) -> dict[str, Text]:
        if not (self.release.era.asks_for_clang and self.machine.os == "linux"):
            return {}
        if self.compiler.family != "clang":
            return {"TF_NEED_CLANG": "0"}
        return {"TF_NEED_CLANG": "1", "CLANG_COMPILER_PATH": self.compiler.path}

    def _compile(self) -> tuple[Step, ...]:
        variable = join(f"{TOOLCHAIN_VARIABLE}=", TOOLCHAIN)
        era, bazel = self.release.era, version_tuple(self.release.bazel)
        has_host_env = bazel >= (3, 7)
        # The build's own tools link most of TensorFlow, which Bazel would compile a second time.
        # From Bazel 6 on, that cannot be helped.
        share_objects = self.machine.os == "linux" and not self._lacking and bazel < (6,)
        # The variable was renamed, and each release ignores the other name.
        pythons = ("TF_PYTHON_VERSION", "HERMETIC_PYTHON_VERSION") if era.hermetic_python else ()
        flags = (
            *(f"--config={name}" for name in ("opt", *era.configs)),
            *(f"--repo_env={name}={self.python}" for name in pythons),
            *(["--repo_env=WHEEL_NAME=tensorflow"] if era.makes_wheel else []),
            *self.flags,
            *(["--distinct_host_configuration=false"] if share_objects else []),
            *(f"--{to}={flag}" for flag in self.compiler.workarounds for to in _BOTH_COPTS),
            join("--action_env=", variable),
            *([join("--host_action_env=", variable)] if has_host_env else []),
            *resource_flags(self.options, self.machine),
            *("--verbose_failures", "--color=no", "--curses=no", "--show_progress_rate_limit=1"),
            *self.options.bazel_flag,
        )
        build = (self._workspace, flags, TOOLCHAIN)
        canary = Canary(*build, self.canaries)
        return (
            Step("fetch", "Download all of Bazel's dependencies", (Fetch(*build),)),
            Step("canary", "Compile the riskiest dependencies, and link a library", (canary,)),
            Step("compile", "Compile with Bazel", (Compile(*build),)),
        )

    def _proof(self) -> tuple[Step, ...]:
        packages = replace(self._packages, wheels=(*self.wheels, WHEEL))
        install: tuple[Action, ...] = (Environment(self.python), packages)
        smoke = [self.smoke]
        audit = []
        if self.machine.os == "linux":
            job = Job("audit.cpu", {"wheel": WHEEL, "cpu": self.cpu.name})
            audit = [Step("audit", "Check that the target CPU can run the wheel", (job,))]
            # qemu has no AVX-512.
            if self.cpu != target_cpu("", self.machine) and not self._uses_avx512:
                smoke.append(Smoke(emulate=self.cpu.name, optional=True))
        if self._lacking:
            install, smoke = (), []
        return (
            Step("install", "Install the wheel in a new environment", install),
            *audit,
            Step("smoke", "Train a model", tuple(smoke)),
        )

    @property
    def _uses_avx512(self) -> bool:
        return uses_avx512(self.cpu, self.cpu_flags)

    @property
    def _lacking(self) -> list[str]:
        return lacking(self.machine, self.cpu, avx512=self._uses_avx512) if self.options.cpu else []

    def _notes(self) -> list[str]:
        notes = [*self.compiler.notes]
        jobs = local_jobs(self.machine, self.options.jobs)
        if self.options.jobs > jobs and not self.options.remote_executor:
            notes.append(f"This machine's cores and memory allow {jobs} jobs at once.")
        if self._lacking:
            notes.append(
                f"This machine lacks {', '.join(self._lacking)}, so the wheel is not installed or "
                f"tested here. Install it on the {self.cpu.name} and run `tfrecipes smoke`."
            )
        if not self.options.output:
            notes.append("`tfrecipes clean --builds` deletes the wheel: copy it with --output DIR.")
        return notes
