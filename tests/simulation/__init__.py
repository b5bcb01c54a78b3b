"""A seeded simulation: cronfan's own code in one thread, interleaved at random, and checked after every step."""
