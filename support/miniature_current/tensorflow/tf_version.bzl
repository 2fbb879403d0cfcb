"""The release."""

TF_VERSION = "2.20.0"
