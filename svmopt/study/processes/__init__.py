"""Time any call in a worker process, under limits of time and memory."""
