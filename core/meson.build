core_sources = files(
  'arena.c',
  'setting_types.c',
  'settings.c',
  'stats.c',
  'text.c',
  'words.c',
)

core_lib = static_library(
  'gpualloc-core',
  core_sources,
  include_directories: root_inc,
  c_args: strict_args,
  gnu_symbol_visibility: 'hidden',
  pic: true,
)
core_dep = declare_dependency(
  link_with: core_lib,
  include_directories: root_inc,
  dependencies: threads_dep,
)
