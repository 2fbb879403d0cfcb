"""What can be proven of the Mac recipes without a Mac."""
