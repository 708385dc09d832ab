jansson_dep = dependency('jansson', version: '>=2.11', required: get_option('cli'))
if not jansson_dep.found()
  subdir_done()
endif

subdir('ctl')
ctl_exe = executable(
  'gpualloc-ctl',
  ctl_sources,
  c_args: ctl_args,
  dependencies: ctl_deps,
  install: true,
)
