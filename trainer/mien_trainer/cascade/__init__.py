"""Training detectors: windows and their features, the search for weak learners, and the boosters."""
