"""Runs, the skips between them, and the repairs that wait to be carried out."""
