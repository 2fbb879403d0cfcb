# configure writes python_bin_path.sh here.
