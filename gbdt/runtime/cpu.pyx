"""Which vector instructions this CPU runs. Compiled for the baseline, so it loads anywhere."""

# Only recent compilers know the levels by name, so this asks the CPU itself. Other CPUs, and
# compilers that cannot build the levels, report no features.
cdef extern from *:
    """
    #if defined(__x86_64__)
    #include <cpuid.h>
    #define read_cpuid(leaf, r) __get_cpuid_count(leaf, 0, r, r + 1, r + 2, r + 3)
    static unsigned read_xcr0(void) {
        unsigned low, high;
        __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
        return low;
    }
    #else
    #define read_cpuid(leaf, r) 0
    #define read_xcr0() 0
    #endif
    """
    bint read_cpuid(unsigned leaf, unsigned* registers)
    unsigned read_xcr0()  # The registers that the system saves. Faults without OSXSAVE.


cdef enum:
    EBX = 1
    ECX = 2


cdef bint reports(unsigned leaf, int register, dict bits):
    cdef unsigned[4] registers
    if not read_cpuid(leaf, registers):
        return False
    return all([registers[register] >> bit & 1 for bit in bits.values()])


def supported_levels():
    """Return the CPU levels that run here, slowest first, as the x86-64 psABI defines them."""
    if not (
        reports(1, ECX, dict(sse3=0, ssse3=9, cx16=13, sse4_1=19, sse4_2=20, popcnt=23))
        and reports(1, ECX, dict(fma=12, movbe=22, osxsave=27, avx=28, f16c=29))
        and reports(7, EBX, dict(bmi1=3, avx2=5, bmi2=8))
        and reports(0x80000001U, ECX, dict(lahf=0, lzcnt=5))
        and read_xcr0() & 0x06 == 0x06  # XMM and YMM.
    ):
        return ["baseline"]
    if not (
        reports(7, EBX, dict(avx512f=16, avx512dq=17, avx512cd=28, avx512bw=30, avx512vl=31))
        and read_xcr0() & 0xE0 == 0xE0  # Masks and ZMM.
    ):
        return ["baseline", "v3"]
    return ["baseline", "v3", "v4"]
