"""The meta-learner: one loop, and two rules for phi and the strength of its pull, in `poster` and `default`."""
