"""The tool for Windows, run under Wine."""
