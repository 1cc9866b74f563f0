"""Training of the fitted smile and speech detectors."""
