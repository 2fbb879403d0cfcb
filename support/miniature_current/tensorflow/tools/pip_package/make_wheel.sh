#!/usr/bin/env bash
# make_wheel.sh TEMPLATE INIT LIBRARY API VERSION WHEEL
set -e
staging=$(mktemp -d)
mkdir -p "$staging/tensorflow/python"
sed "s/0\.0\.0/$5/" "$1" >"$staging/setup.py"
sed "s/2\.1\.0/$5/" "$2" >"$staging/tensorflow/__init__.py"
cp "$3" "$4" "$staging/tensorflow/python"
library=$staging/tensorflow/python/$(basename "$3")
chmod u+w "$library"
patchelf --add-rpath '$ORIGIN' "$library"
(cd "$staging" && python setup.py bdist_wheel >/dev/null)
cp "$staging"/dist/* "$6"
rm -rf "$staging"
