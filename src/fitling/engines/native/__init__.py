"""The loop as SIMD machine code, with one example in each lane.

fusion    which nodes share a loop nest
planner   the kernels, in order, and the memory that each reads and writes
kernels/  the loop nests themselves
driver    the loops over problems, updates and tiles, around the kernels
jit       LLVM; runner calls what it makes
"""
