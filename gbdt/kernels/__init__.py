"""The typed Cython beneath the grower (``_tree``) and its split search (``_splitter``).

Python validates; kernels trust their inputs. No result depends on the number of threads.
"""
