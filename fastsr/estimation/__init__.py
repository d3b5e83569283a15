"""Measuring the camera and the scene on a few patches, and choosing the settings: two stages."""
