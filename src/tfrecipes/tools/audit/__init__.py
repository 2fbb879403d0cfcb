"""Reading binaries to tell whether they will run, without running them."""
