"""The duties that create, start and finish runs."""
