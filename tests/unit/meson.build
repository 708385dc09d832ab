unit_tests = [
  'arena',
  'model',
  'pending',
  'pool',
  'request',
  'settings',
  'text',
  'threads',
  'trace',
]

cmocka_dep = dependency('cmocka', required: false)
if not cmocka_dep.found()
  subdir_done()
endif

fake_lib = static_library('fake-device', 'fake_device.c', dependencies: [core_dep, cmocka_dep])

foreach name : unit_tests
  test(
    name,
    executable(
      'test_' + name,
      'test_' + name + '.c',
      link_with: fake_lib,
      dependencies: [core_dep, cmocka_dep],
    ),
    suite: 'unit',
    protocol: 'tap',
    env: {'CMOCKA_MESSAGE_OUTPUT': 'TAP'},
    timeout: 300,
  )
endforeach
