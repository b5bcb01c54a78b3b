"""Private fields: handlers get their values, and operators a mask."""
