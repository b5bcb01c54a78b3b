"""`cronfan demo`: a billing story on the real engine."""
