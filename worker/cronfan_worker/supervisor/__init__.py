"""The `cronfan worker` process, which starts, watches and replaces worker processes."""
