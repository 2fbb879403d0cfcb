"""The fault campaign: kills, a full disk, damaged files, bad downloads and races."""
