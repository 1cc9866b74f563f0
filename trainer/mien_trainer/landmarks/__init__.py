"""Training the aligner: a shape model, SDM's steps, the fit score and the 3D head."""
