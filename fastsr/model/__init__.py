"""The imaging model: the frames, the camera that took them, and the linear maps between them and the image."""
