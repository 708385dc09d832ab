shim_sources = files()

shim_lib = shared_library(
  'gpualloc',
  shim_sources,
  link_whole: core_lib,
  version: meson.project_version(),
  install: true,
)
gpualloc_inc = include_directories('.')

install_headers('gpualloc.h')
import('pkgconfig').generate(
  name: 'gpualloc',
  description: 'Caching allocator for CUDA memory',
  libraries: ['-L${libdir}', '-lgpualloc'],
)
