"""What compiled code is made of: the decorator, the lane type, its functions and generator, and the thread pool."""
