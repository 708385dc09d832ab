shim_sources = files(
  'allocate.c',
  'api.c',
  'api_adapters.c',
  'api_arena.c',
  'api_graph.c',
  'api_stream.c',
  'capture.c',
  'census.c',
  'commands.c',
  'context.c',
  'deallocate.c',
  'dlsym.S',
  'driver.c',
  'fence.c',
  'history.c',
  'hooks_context.c',
  'hooks_ipc.c',
  'hooks_memory.c',
  'hooks_query.c',
  'housekeeper.c',
  'imports.c',
  'ipc_record.c',
  'listener.c',
  'log.c',
  'objects.c',
  'oom.c',
  'process.c',
  'recorder.c',
  'relief.c',
  'report.c',
  'report_memory.c',
  'resolve.c',
  'runtime.c',
  'server.c',
  'source.c',
  'startup.c',
  'summary.c',
  'thread.c',
  'trace_file.c',
  'upstream.c',
  'view.c',
)

shim_map = meson.current_source_dir() / 'exports.map'
shim_kwargs = {
  'include_directories': root_inc,
  'c_args': strict_args + ['-fasynchronous-unwind-tables', '-fno-plt'],
  'gnu_symbol_visibility': 'hidden',
  'dependencies': [cuda_dep, dl_dep, threads_dep],
  # Its threads outlive any dlclose, and must never need the loader to bind a symbol.
  'link_args': [
    '-Wl,--version-script=' + shim_map,
    '-Wl,-z,nodelete',
    '-Wl,-z,now',
    '-Wl,-Bsymbolic-functions',
  ],
  'link_depends': shim_map,
}

shim_lib = shared_library(
  'gpualloc',
  shim_sources,
  link_with: core_lib,
  kwargs: shim_kwargs,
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
