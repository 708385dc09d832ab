random_program = executable(
  'random-program',
  ['api.c', 'blocks.c', 'commands.c', 'graphs.c', 'importer.c', 'main.c', 'operations.c'],
  include_directories: gpualloc_inc,
  dependencies: [support_dep, sim_driver_dep, sim_runtime_dep],
)
