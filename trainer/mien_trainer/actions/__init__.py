"""Learning facial actions and gestures."""
