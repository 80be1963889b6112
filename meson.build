project(
  'gbdt', 'c', 'cython',
  version: files('gbdt/VERSION'), meson_version: '>=1.3', default_options: ['buildtype=release'],
)

py = import('python').find_installation(pure: false)
cc = meson.get_compiler('c')
fs = import('fs')
limited_api = get_option('abi3') ? '3.11' : ''

# Fused multiply-adds round differently, which would tie a model to the CPU that fitted it.
# Nothing reads the floating-point exception flags, and saying so lets selects vectorise.
add_project_arguments(
  cc.get_supported_arguments('-ffp-contract=off', '-fno-trapping-math', '-fno-math-errno'),
  language: 'c',
)
add_project_arguments(
  '-Xboundscheck=' + get_option('bounds_checks').to_string('True', 'False'),
  '-Xwraparound=False', '-Xcdivision=True', '-Xinitializedcheck=False',
  '-Xfreethreading_compatible=True',
  language: 'cython',
)

plain_kernels = [
  '_tree',
  'features/ridge',
  'features/terms',
  'binning/coder',
  'binning/layout',
  'binning/presort',
  'binning/sparse_rows',
  'distributed/histograms',
  'distributed/suspects',
  'inference/bitsets',
  'inference/interventional',
  'inference/probabilities',
  'inference/router',
  'learner/grown_tree',
  'learner/sample',
  'learner/sketch',
  'runtime/arena',
  'runtime/context',
  'runtime/cpu',
  'runtime/thread_pool',
]

# Compiled once for each CPU level. `runtime/dispatch.py` picks one level at import.
vector_kernels = [
  '_splitter',
  'inference/predictor',
  'inference/shap',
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

levels = {}
foreach level : get_option('cpu_levels')
  if level == 'baseline'
    levels += {level: []}
  elif host_machine.cpu_family() == 'x86_64' and cc.has_argument('-march=x86-64-' + level)
    levels += {level: ['-march=x86-64-' + level]}
  endif
endforeach

foreach kernel : plain_kernels
  py.extension_module(
    fs.name(kernel), 'gbdt' / kernel + '.pyx',
    subdir: fs.parent('gbdt' / kernel), install: true, limited_api: limited_api,
  )
endforeach

# GCC would fuse the loops of two splits into one that it cannot vectorise.
own_flags = {'sweep': cc.get_supported_arguments('-fno-loop-unroll-and-jam')}

foreach kernel : vector_kernels
  name = fs.name(kernel)
  foreach level, flags : levels
    py.extension_module(
      f'@name@_@level@', 'gbdt' / kernel + '.pyx',
      c_args: flags + own_flags.get(name, []) + [f'-DPyInit_@name@=PyInit_@name@_@level@'],
      subdir: fs.parent('gbdt' / kernel), install: true, limited_api: limited_api,
    )
  endforeach
endforeach

install_subdir('gbdt', install_dir: py.get_install_dir(), exclude_directories: ['__pycache__'])
