ctl_sources = files(
  'args.c',
  'commands.c',
  'file.c',
  'help.c',
  'main.c',
  'output.c',
  'unbuilt.c',
)

ctl_args = strict_args + [
  '-DGA_PREFIX="@0@"'.format(get_option('prefix')),
  '-DGA_BINDIR="@0@"'.format(get_option('bindir')),
  '-DGA_LIBDIR="@0@"'.format(get_option('libdir')),
]
ctl_deps = [core_dep, jansson_dep, dl_dep]

# Each feature defines GA_HAVE_NAME as 0 or 1.
ctl_has = {}
foreach feature, package : {
  'ncurses': 'ncursesw',
  'elfutils': 'libdw',
  'zlib': 'zlib',
  'lzma': 'liblzma',
}
  found = dependency(package, required: get_option(feature), include_type: 'system')
  ctl_has += {feature: found.found()}
  ctl_args += '-DGA_HAVE_@0@=@1@'.format(feature.to_upper(), found.found().to_int())
  ctl_deps += found
endforeach
summary(ctl_has, section: 'gpualloc-ctl', bool_yn: true)
