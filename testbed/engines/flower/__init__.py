"""A Flower simulation on Ray, in a child process that keeps to this machine."""
