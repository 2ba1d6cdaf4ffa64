"""What the rows add up to: data frames, tables and sentences."""
