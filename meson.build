project(
  'gbdt', 'c',
  version: files('gbdt/VERSION'), meson_version: '>=1.3',
  # Wheels for distribution turn the stable ABI on: see pyproject.toml.
  default_options: ['buildtype=release', 'python.allow_limited_api=false'],
)

py = import('python').find_installation(pure: false)
cc = meson.get_compiler('c')
fs = import('fs')

plain_kernels = [
  '_tree',
  'auto/agreement',
  'schema/derived/interpreter',
  'schema/derived/terms',
  'schema/row_encoder',
  'schema/shapes',
  'table/cells',
  'binning/coder',
  'binning/layout',
  'binning/presort',
  'binning/sparse_rows',
  'distributed/histograms',
  'distributed/suspects',
  'inference/bitsets',
  'explain/interventional',
  'explain/mixtures',
  'losses/probabilities',
  'learner/router',
  'learner/grown_tree',
  'learner/sample',
  'learner/sketch',
  'losses/risk_sets',
  'runtime/arena',
  'runtime/context',
  'runtime/cpu',
  'runtime/thread_pool',
]

# Compiled once for each CPU level. `runtime/dispatch.py` picks one level at import.
vector_kernels = [
  '_splitter',
  'fit/learned/ridge',
  'inference/predictor',
  'explain/shap',
  'inference/sieve',
  'inference/sweep',
  'learner/gradients',
  'learner/histogram',
  'learner/leaves',
  'learner/partition',
  'learner/split/scanner',
  'learner/split/small_leaves',
  'losses/derivatives',
  'losses/lambdas',
  'runtime/draws',
  'runtime/sums',
]

# Fused multiply-adds round differently, which would tie a model to the CPU that fitted it.
# Nothing reads the floating-point exception flags, and saying so lets selects vectorise.
c_flags = []
if cc.get_id() == 'msvc'
  c_flags += ['/fp:precise', '/std:c11', '/experimental:c11atomics']
else
  foreach flag : ['-ffp-contract=off', '-fno-trapping-math', '-fno-math-errno']
    c_flags += cc.get_id() == 'clang-cl' ? '/clang:' + flag : flag
  endforeach
endif
# A kernel uses only some of the inline functions that it cimports.
c_flags += cc.get_supported_arguments('-Wno-unused-function')
add_project_arguments(c_flags, language: 'c')

# GCC would fuse the loops of two splits into one that it cannot vectorise.
own_flags = {'sweep': cc.get_supported_arguments('-fno-loop-unroll-and-jam')}

levels = {}
foreach level : get_option('cpu_levels')
  if level == 'native'
    level = 'baseline'
    if not meson.is_cross_build() and cc.has_argument('-march=native')
      foreach candidate, macro : {'v3': '__AVX2__', 'v4': '__AVX512VL__'}
        level = cc.get_define(macro, args: '-march=native') == '' ? level : candidate
      endforeach
    endif
  endif
  if level == 'baseline'
    levels += {level: []}
  elif host_machine.cpu_family() == 'x86_64' and cc.has_argument('-march=x86-64-' + level)
    levels += {level: ['-march=x86-64-' + level]}
  endif
endforeach
summary('CPU levels', levels.keys(), list_sep: ', ')

cython = [
  find_program('cython', native: true), '-3', '--fast-fail',
  '-Xboundscheck=' + get_option('bounds_checks').to_string('True', 'False'),
  '-Xwraparound=False', '-Xcdivision=True', '-Xinitializedcheck=False',
  '-Xfreethreading_compatible=True', '-Xbinding=False', '-Xauto_pickle=False',
]

# Cython's support for memoryviews takes longer to compile than most kernels, so they share it.
py.extension_module(
  '_cython',
  custom_target(output: '_cython.c', command: [cython, '--generate-shared', '@OUTPUT@']),
  subdir: 'gbdt/runtime', install: true, limited_api: '3.11',
)

foreach kernel : vector_kernels + plain_kernels
  name = fs.name(kernel)
  source = custom_target(
    input: 'gbdt' / kernel + '.pyx', output: name + '.c', depfile: name + '.c.dep',
    command: [cython, '--shared', 'gbdt.runtime._cython', '-M', '@INPUT@', '-o', '@OUTPUT@'],
  )
  modules = {name: []}
  if kernel in vector_kernels
    modules = {}
    foreach level, flags : levels
      modules += {f'@name@_@level@': flags + [f'-DPyInit_@name@=PyInit_@name@_@level@']}
    endforeach
  endif
  foreach module, flags : modules
    py.extension_module(
      module, source, c_args: flags + own_flags.get(name, []),
      subdir: fs.parent('gbdt' / kernel), install: true, limited_api: '3.11',
    )
  endforeach
endforeach

install_subdir('gbdt', install_dir: py.get_install_dir(), exclude_directories: ['__pycache__'])
