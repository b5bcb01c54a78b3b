"""Seeds in which the app changes, and its processes are replaced in any order."""
