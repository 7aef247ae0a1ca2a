"""The streams of tasks on which DCML is tried, and runs over them."""
