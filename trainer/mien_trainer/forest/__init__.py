"""Training the expression model: the forest paper's algorithms, and boosted trees with refined leaves."""
