"""`python -m tfrecipes`, and the installed command."""

import sys


def main() -> None:
    try:
        from tfrecipes.cli import program

        program.main()
    except KeyboardInterrupt:  # The imports take long enough to be interrupted.
        sys.exit(130)


if __name__ == "__main__":
    main()
