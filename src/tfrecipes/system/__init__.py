"""The home, stored files, processes and text: all that depends on the operating system."""
