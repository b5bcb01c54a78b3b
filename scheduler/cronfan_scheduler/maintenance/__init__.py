"""The duties that clear up after lost workers and old items."""
