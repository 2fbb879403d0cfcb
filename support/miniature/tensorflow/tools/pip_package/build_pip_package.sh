#!/usr/bin/env bash
# Run from the top of the tree, after Bazel: build_pip_package FOLDER
set -e
source tools/python_bin_path.sh
runfiles=bazel-bin/tensorflow/tools/pip_package/build_pip_package.runfiles/org_tensorflow
staging=$(mktemp -d -t tmp.XXXXXXXXXX)
cp -RL $runfiles/tensorflow tensorflow/tools/pip_package/setup.py $staging
(cd $staging && "$PYTHON_BIN_PATH" setup.py bdist_wheel >/dev/null)
mkdir -p $1
cp $staging/dist/* $1
rm -rf $staging
