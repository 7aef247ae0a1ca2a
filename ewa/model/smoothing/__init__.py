"""Exponential smoothing of each task's own series: a level, a damped trend, and a pattern over its cycles."""
