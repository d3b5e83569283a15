"""What every other layer stands on: arrays, the grid, devices, the loop runner, limits and files."""
