"""Everything that touches Numba or LLVM. No other part of the project imports either.

It holds the compiling decorators and their disk cache, the lane type and its functions, calls of a user's function by
its address, and the vectoriser. Much of it relies on Numba's internals, which is why Numba's version is capped.
"""
