from libc.stdint cimport uint8_t, uint64_t


cdef void draw_columns(
    uint8_t* allowed, const Py_ssize_t* as_given, Py_ssize_t n_columns, bint among_allowed,
    double share, uint64_t seed,
) noexcept nogil
