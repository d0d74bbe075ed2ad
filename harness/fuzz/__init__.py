"""Random valid programs, checked against the reference and shrunk when they fail."""
