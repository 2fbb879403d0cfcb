"""Scripts that run inside a target environment. They use Python 3.7 syntax and reply in JSON."""
