"""`python -m tfrecipes`."""

from tfrecipes.cli.program import main

main()
