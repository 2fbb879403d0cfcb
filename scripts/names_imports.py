"""Compares the table of names with what a real installation has."""

from __future__ import annotations

import json
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tfrecipes.knowledge import names
from tfrecipes.tables import name_table

#: Runs in the installation. It lists what the loaded modules hold, and tries the given names.
PROBE = """
import importlib, json, sys, types, warnings
warnings.simplefilter("ignore")
import tensorflow as tf
folder, roots = sys.argv[1], {"tensorflow": tf}
try:
    roots["keras"] = importlib.import_module("keras")
except ImportError:
    pass

def find(name):
    found, parts = None, name.split(".")
    for n, part in enumerate(parts):
        try:
            found = getattr(found, part) if n else roots[part]
        except Exception:
            found = importlib.import_module(".".join(parts[: n + 1]))
    return found

def works(function, name):
    try:
        function(name)
        return True
    except Exception:
        return False

def members(module):
    listed = dir(module) if works(dir, module) else ()
    return [x for x in listed if x[0] != "_" and works(lambda x: getattr(module, x), x)]

def walk(name, module, parents):
    in_tf = name.startswith("tensorflow")
    for member in members(module):
        path, value = name + "." + member, getattr(module, member)
        yield path
        public = path.count(".compat") < 2 and path.count(".") < 6 and member != "python"
        if isinstance(value, types.ModuleType) and public and id(value) not in parents:
            own = vars(value).get("__name__", "")
            api = "Lazy" in type(value).__name__ or "api." in own or "_tf_keras" in own
            if own.replace("_core", "").replace(".api", "") == path or (api and in_tf):
                yield from walk(path, value, parents | {id(value)})

asked = json.load(open(folder + "/asked.json"))
present = {x for name, root in roots.items() for x in walk(name, root, {id(root)})}
for name, module in list(sys.modules.items()):
    name = name.replace("tensorflow_core", "tensorflow")
    if name.split(".")[0] in roots and "._api" not in name and works(find, name):
        present.add(name)
        if find(name) is module:
            present.update(name + "." + x for x in members(module))
tried = {x: works(find, x) for x in asked if x.split(".")[0] in roots}
modules = [x for x in tried if tried[x] and isinstance(find(x), types.ModuleType)]
report = {
    "tensorflow": tf.__version__,
    "keras": getattr(roots.get("keras"), "__version__", ""),
    "names": {**tried, **dict.fromkeys(present, True)},
    "imports": {x: works(importlib.import_module, x) for x in modules},
}
json.dump(report, open(folder + "/report.json", "w"))
"""


def compare(python: Path) -> bool:
    """Print how the table differs from the installation. Pass if it denies nothing that exists."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "asked.json").write_text(json.dumps(sorted(set(_public_names()))))
        subprocess.run([python, "-I", "-c", PROBE, folder], check=True, cwd=folder)
        return judge(json.loads(Path(folder, "report.json").read_text()))


def judge(report: dict[str, Any]) -> bool:
    release, keras = report["tensorflow"], report["keras"]
    passed = bool(report["names"])
    for kind, look_up in (("names", names.has), ("imports", names.importable)):
        real = report[kind]
        answers = {name: look_up(name, release, keras) for name in real}
        absent = sorted(name for name in real if real[name] and answers[name] is False)
        present = sorted(name for name in real if not real[name] and answers[name])
        unknown = sum(answer is None for answer in answers.values())
        print(
            f"TensorFlow {release}, {kind}: {len(real)} compared, {len(absent)} falsely absent, "
            f"{len(present)} falsely present, {unknown} undecided."
        )
        for label, wrong in (("absent", absent), ("present", present)):
            if wrong:
                print(f"  Falsely {label}: {' '.join(wrong[:: len(wrong) // 40 + 1])}")
        passed = passed and not absent
    return passed


def _public_names() -> Iterator[str]:
    """Yield the public names of every release, most of which any one installation lacks."""
    table = name_table.stored()
    for version in table.versions("tensorflow"):
        keras = table.own_keras.get(version) or names.keras_for(version)[0]
        for found in table.view(f"tensorflow {version}", f"keras {keras}").public_names().values():
            for name, _ in found:
                yield name
                yield name.rpartition(".")[0]
