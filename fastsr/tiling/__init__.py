"""The fifth stage: solving the output in tiles, over threads and machines. `run.solve_tiles` is the stage."""
