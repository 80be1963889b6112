"""Which vector instructions this CPU runs. Compiled for the baseline, so it loads anywhere."""

cdef extern from *:
    """
    #if defined(__x86_64__) && (__GNUC__ >= 12 || __clang_major__ >= 19)
    #define GBDT_HAS_V3 __builtin_cpu_supports("x86-64-v3")
    #define GBDT_HAS_V4 __builtin_cpu_supports("x86-64-v4")
    #else
    #define GBDT_HAS_V3 0
    #define GBDT_HAS_V4 0
    #endif
    """
    bint GBDT_HAS_V3, GBDT_HAS_V4


def supported_levels():
    """Return the CPU levels that run here, slowest first."""
    runs = {"baseline": True, "v3": GBDT_HAS_V3, "v4": GBDT_HAS_V4}
    return [level for level in runs if runs[level]]
