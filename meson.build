project(
  'gpualloc',
  'c',
  version: '0.1.0',
  license: 'MIT',
  meson_version: '>=1.0',
  default_options: ['c_std=gnu11', 'buildtype=release', 'warning_level=2', 'b_ndebug=if-release'],
)

cc = meson.get_compiler('c')
fs = import('fs')

add_project_arguments(
  '-D_GNU_SOURCE',
  '-DGA_VERSION="@0@"'.format(meson.project_version()),
  language: 'c',
)

# For the product's sources; tests get the project's warning level alone.
strict_args = cc.get_supported_arguments(
  '-Wconversion',
  '-Wformat=2',
  '-Wmissing-prototypes',
  '-Wold-style-definition',
  '-Wshadow',
  '-Wstrict-prototypes',
  '-Wundef',
  '-Wvla',
  '-Wwrite-strings',
)

root_inc = include_directories('.')
threads_dep = dependency('threads')
dl_dep = cc.find_library('dl', required: false)

# Meson's own CUDA dependency links the runtime and rejects a headers-only install.
cuda_include = ''
cuda_candidates = [get_option('toolkit_include')]
if get_option('toolkit_include') == ''
  cuda_candidates = ['/usr/local/cuda/include', '/opt/cuda/include']
  nvcc_on_path = find_program('nvcc', required: false, native: true)
  if nvcc_on_path.found()
    cuda_candidates += fs.parent(fs.parent(nvcc_on_path.full_path())) / 'include'
  endif
  cuda_candidates += [meson.project_source_root() / '.deps/cuda/include', '/usr/include']
endif
foreach candidate : cuda_candidates
  if cuda_include == '' and fs.is_file(candidate / 'cuda.h')
    cuda_include = candidate
  endif
endforeach
if cuda_include == ''
  error('cuda.h was not found: pass -Dtoolkit_include=FOLDER, or run tools/demo to fetch the headers')
endif
cuda_args = cuda_include == '/usr/include' ? [] : ['-isystem', cuda_include]
cuda_dep = declare_dependency(compile_args: cuda_args)

subdir('core')
subdir('shim')
subdir('tools')
if get_option('tests')
  subdir('tests')
endif
