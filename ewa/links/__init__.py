"""Dictionaries of link functions, and the learners that fit one task's link."""
