"""Studies: many backends on many problems, each run timed in a process that can be killed."""
