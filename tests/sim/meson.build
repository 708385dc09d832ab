python3 = find_program('python3')

sim_driver_dir = meson.current_build_dir() / 'driver'
sim_runtime_dir = meson.current_build_dir() / 'runtime'

sim_linkable = ['-Wl,--unresolved-symbols=ignore-all']
sim_driver_dep = declare_dependency(dependencies: cuda_dep, link_args: sim_linkable)
sim_runtime_dep = sim_driver_dep
sim_runtime_deps = {}
foreach kind : ['11.0', '12', '13', 'static']
  sim_runtime_deps += {kind: sim_runtime_dep}
endforeach
sim_libs = []
