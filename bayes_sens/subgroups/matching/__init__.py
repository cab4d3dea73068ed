"""From an unmatched table to matched sets, and their balance."""
