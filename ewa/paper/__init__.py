"""Algorithms 1 and 2 of Mai to the letter, and other learners of one task's link."""
