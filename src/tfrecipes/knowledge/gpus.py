"""Graphics cards: their makers, and what NVIDIA's can compute."""

from __future__ import annotations

import re

PCI_VENDORS = {"0x10de": "nvidia", "0x1002": "amd", "0x8086": "intel"}

#: The desktop cards and old Tesla boards whose name determines their compute capability.
_CAPABILITIES = (
    (r"GTX? 10[3-8]0\b|(?<!GTX )TITAN Xp?\b", "6.1"),
    (r"GTX 9[5-8]0\b|GTX TITAN X\b", "5.2"),
    (r"GTX 750\b", "5.0"),
    (r"Tesla K80", "3.7"),
    (r"GTX 780\b|GTX TITAN|Tesla K[24]0", "3.5"),
    (r"GTX (6[5-9]0|7[67]0)\b|GT (650|750|755)M|GTX (680|775|780)M", "3.0"),
)


def compute_capability(name: str) -> str:
    """Look up a card's compute capability by name, for macOS and for drivers too old to say."""
    return next((level for cards, level in _CAPABILITIES if re.search(cards, name, re.I)), "")
