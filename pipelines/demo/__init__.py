"""The demo: handwritten digits through the live job, beside random picks."""
