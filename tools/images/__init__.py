"""Builds the images of deploy/Dockerfile, and runs the job from them."""
