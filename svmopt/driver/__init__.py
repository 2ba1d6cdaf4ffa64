"""Run a backend until the certificate is satisfied: condition, tighten, polish, keep the best."""
