api_fixture_dep = declare_dependency(
  link_with: [
    static_library(
      'api-fixture',
      'fixture.c',
      include_directories: gpualloc_inc,
      dependencies: support_dep,
    ),
    shim_lib,
  ],
  include_directories: gpualloc_inc,
  dependencies: [support_dep, sim_driver_dep],
)

api_sources = ['arenas.c', 'bad_input.c', 'graphs.c', 'insight.c', 'lifetimes.c', 'streams.c']
if add_languages('cpp', native: false, required: false)
  api_sources += 'adapters.cpp'
endif

api_programs = {}
api_runs = []
foreach source : api_sources
  name = fs.stem(source)
  api_programs += {name: executable(name, source, dependencies: api_fixture_dep)}
  api_runs += [[name, name, []]]
endforeach
# The oldest driver has neither context ids nor context-wide fences.
foreach name : ['graphs', 'lifetimes', 'streams']
  api_runs += [[name + ' on CUDA 11.8', name, ['GPUSIM_VERSION=11.8']]]
endforeach

foreach run : api_runs
  test(
    run[0],
    python3,
    args: [
      gputest,
      'native-cases',
      'LD_PRELOAD=' + shim_lib.full_path(),
      'GPUSIM_DEVICES=2',
      run[2],
      api_programs[run[1]],
    ],
    env: gputest_env,
    depends: sim_libs,
    protocol: 'tap',
    suite: 'api',
    timeout: 600,
  )
endforeach

api_scripts = {
  'install': [cuda_include, sim_runtime_dir / 'libcudart.so'],
  'process': [
    executable('subject', 'subject.c', dependencies: api_fixture_dep),
    executable(
      'unavailable',
      'unavailable.c',
      include_directories: gpualloc_inc,
      dependencies: support_dep,
    ),
    api_programs['streams'],
  ],
  'python': [],
}
foreach name, args : api_scripts
  test(
    name,
    python3,
    args: [files('test_@0@.py'.format(name)), args],
    env: gputest_env,
    depends: [sim_libs, shim_lib, get_variable('ctl_exe', [])],
    protocol: 'tap',
    suite: 'api',
    timeout: 600,
  )
endforeach
