"""Each module here has an `app` with its commands. Heavy imports wait until a command runs."""
