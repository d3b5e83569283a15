"""Solving for the image of one region: weights, folds, the objective and the rounds."""
