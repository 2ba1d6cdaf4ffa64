"""What happens inside the worker: one solve under the study's rules, and its row's fields."""
