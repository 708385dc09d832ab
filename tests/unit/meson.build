unit_tests = [
  'arena',
  'settings',
  'text',
  'trace',
]

cmocka_dep = dependency('cmocka', required: false)
if not cmocka_dep.found()
  subdir_done()
endif

foreach name : unit_tests
  test(
    name,
    executable('test_' + name, 'test_' + name + '.c', dependencies: [core_dep, cmocka_dep]),
    suite: 'unit',
    protocol: 'tap',
    env: {'CMOCKA_MESSAGE_OUTPUT': 'TAP'},
    timeout: 300,
  )
endforeach
