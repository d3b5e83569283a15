"""Finding the motion and the lighting of each frame. `alignment.align` is the stage."""
