"""The Invoke namespace: `invoke --list` shows it, and `invoke TASK --help` a task's flags.

Every folder in `recipes/` becomes a task, and so does each of its steps: `invoke build-m1`,
`invoke build-m1.configure`. The other tasks are in `src/tfrecipes/cli/commands/`.
"""

import sys
from pathlib import Path

from invoke.exceptions import Exit

sys.path.insert(0, str(Path(__file__).resolve().parent / "src"))
sys.dont_write_bytecode = bool(sys.flags.dont_write_bytecode)  # Invoke turned bytecode off.

try:
    from tfrecipes.cli.tasks import build_namespace

    by_invoke = {"invoke", "inv"} & set(Path(sys.argv[0]).parts[-2:])
    namespace = build_namespace(sys.argv if by_invoke else [])
except ModuleNotFoundError as error:
    raise Exit(
        f"This Python lacks {error.name}. Use ./run TASK, or first run: source .venv/bin/activate",
        code=3,
    ) from None
