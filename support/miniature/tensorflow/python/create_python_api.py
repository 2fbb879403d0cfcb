"""Prints the module that exports the functions of the library that it is given."""

import importlib
import os
import sys

sys.path.insert(0, os.path.dirname(sys.argv[1]))
library = importlib.import_module("_pywrap_tensorflow_internal")
names = ", ".join(name for name in dir(library) if not name.startswith("_"))
print(f"from tensorflow.python.{library.__name__} import {names}")
