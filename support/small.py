"""A recipe that `setup` chooses first, and whose environments hold only tiny wheels."""

from support.engine import make_wheel, pin

_HEAD = """
from typing import Optional
from tfrecipes.engine.actions import perform

class Imports(Smoke):
    pass

@perform.register(Imports)
def prove(action, run):
    run.run([run.path(PYTHON), "-c", "import alpha"])
    run.receipt.tensorflow = "9.9"

@dataclass
class Options:
    python: str = "3.9"
    lock: Optional[Requirements] = None
    requirements: Optional[Requirements] = None
"""
_STEPS = (
    "Step('env', 'x', (Environment(options.python),)),"
    "Step('install', 'x',"
    " (Install(options.lock and options.lock.path, extra=options.requirements),)),"
    "Step('smoke', 'x', (Imports(),))"
)


class Small:
    """Runs `setup` with a lock that holds one version of the package alpha."""

    def __init__(self, cli, recipe, index):
        self.cli, self.index = cli, index
        file = recipe("small", _STEPS, head=_HEAD, options="Options") / "recipe.py"
        file.write_text(file.read_text().replace("plan, Options)", "plan, Options, rank=-100)"))

    def lock(self, version="1.0"):
        file = self.index.folder.with_name(f"alpha-{version}.txt")
        if not file.exists():
            file.write_text(pin(make_wheel(self.index.folder, "alpha", version)))
        return file

    def setup(self, *flags, alpha="1.0", status=0):
        words = ["setup", *flags, "--lock", self.lock(alpha), "--json"]
        done = self.cli(*words, env=self.index.variables)
        assert done.returncode == status, done.stderr
        return done.json
