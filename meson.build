project('gbdt', 'c', 'cython', meson_version: '>=1.3', default_options: ['buildtype=release'])

py = import('python').find_installation(pure: false)
cc = meson.get_compiler('c')

# Fused multiply-adds round differently, which would tie a model to the CPU that fitted it.
# Nothing reads the floating-point exception flags, and saying so lets selects vectorise.
add_project_arguments(
  cc.get_supported_arguments('-ffp-contract=off', '-fno-trapping-math', '-fno-math-errno'),
  language: 'c',
)
add_project_arguments(
  '-Xboundscheck=False', '-Xwraparound=False', '-Xcdivision=True', '-Xinitializedcheck=False',
  '-Xfreethreading_compatible=True',
  language: 'cython',
)

plain_kernels = [
  '_cpu',
]

# Compiled once for each CPU level. `_dispatch.py` lists them too, and picks one level at import.
vector_kernels = [
  '_predictor',
]

levels = {'baseline': []}
if host_machine.cpu_family() == 'x86_64'
  foreach level : ['v3', 'v4']
    if cc.has_argument('-march=x86-64-' + level)
      levels += {level: ['-march=x86-64-' + level]}
    endif
  endforeach
endif

foreach kernel : plain_kernels
  py.extension_module(kernel, 'gbdt' / kernel + '.pyx', subdir: 'gbdt', install: true)
endforeach

foreach kernel : vector_kernels
  foreach level, flags : levels
    name = kernel + '_' + level
    py.extension_module(
      name, 'gbdt' / kernel + '.pyx',
      c_args: flags + ['-DPyInit_@0@=PyInit_@1@'.format(kernel, name)],
      subdir: 'gbdt', install: true,
    )
  endforeach
endforeach

install_subdir('gbdt', install_dir: py.get_install_dir(), exclude_directories: ['__pycache__'])
