"""Where each row stands in the sparse columns, so that a small leaf need not read them whole."""

cimport cython

from gbdt.binning.layout cimport Layout
from gbdt.runtime.sorting cimport last_at_most


@cython.final
cdef class SparseRows:
    def __init__(self, Layout layout):
        # A counting sort by row. Each start begins one place late and ends in its own place.
        cdef const Column* column
        cdef Py_ssize_t index, row, rank
        self.arena, self.columns = Arena(), layout.columns
        self.starts = <int64_t*>self.arena.zeros(layout.n_rows + 2, sizeof(int64_t))
        self.entries = <Entry*>self.arena.take(layout.n_sparse_entries, sizeof(Entry))
        for column in self.columns[:layout.n_columns]:
            for rank in range(0 if column.codes else count_listed(column)):
                self.starts[column.order[rank] + 2] += 1
        for row in range(layout.n_rows):
            self.starts[row + 2] += self.starts[row + 1]
        for index in range(layout.n_columns):
            column = &self.columns[index]
            for rank in range(0 if column.codes else count_listed(column)):
                row = column.order[rank]
                self.entries[self.starts[row + 1]] = Entry(index, rank)
                self.starts[row + 1] += 1

    cdef Py_ssize_t find(self, Py_ssize_t row, const Column* column) noexcept nogil:
        # The row's rank in this column, or -1 if it is not listed there.
        cdef const Entry* entry = self.entries + self.starts[row]
        cdef Py_ssize_t n = self.starts[row + 1] - self.starts[row], index = column - self.columns
        entry += last_at_most[uint32_t](&entry.column, n, index, 2)
        if n and entry.column == index:
            return entry.rank
        return -1
