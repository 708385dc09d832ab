if not is_variable('ctl_exe') or not add_languages('cpp', required: false, native: false)
  subdir_done()
endif

puppet_lib = static_library(
  'puppet',
  'puppet.cpp',
  dependencies: support_dep,
  override_options: ['optimization=2', 'debug=true'],
)
puppets = []
foreach name, runtime : {'puppet': sim_runtime_dep, 'puppet-static': sim_runtime_deps['static']}
  puppets += executable(name, link_whole: puppet_lib, dependencies: [support_dep, runtime])
endforeach

ctl_test_env = gputest_env + {'CTLTEST_CUDA_INCLUDE': cuda_include}
ctl_test_needs = [ctl_exe, shim_lib, sim_libs, puppets, ctl_man_pages]

foreach name : [
  'usage',
  'run',
  'control',
  'job',
  'peers',
  'sites',
  'snapshot',
  'page',
  'top',
  'metrics',
  'text',
  'doctor',
  'install',
]
  test(
    name,
    python3,
    args: files('test_@0@.py'.format(name)),
    env: ctl_test_env,
    depends: name == 'peers' ? ctl_exe : ctl_test_needs,
    protocol: 'tap',
    suite: name == 'peers' ? ['ctl', 'asan'] : 'ctl',
    timeout: name == 'install' ? 1200 : 400,
    priority: name == 'install' ? 10 : 0,
  )
endforeach

benchmark(
  'ctl',
  python3,
  args: files('bench.py'),
  env: ctl_test_env,
  depends: ctl_test_needs,
  suite: 'ctl',
  timeout: 1200,
)
