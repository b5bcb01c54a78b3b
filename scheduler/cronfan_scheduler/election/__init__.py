"""Choosing one leader, and running its duties while it leads."""
