"""What every cronfan process needs: child processes, health, logs, reconnecting and tracing."""
