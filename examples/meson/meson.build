# meson setup build [-Dkernels=emulator] && meson compile -C build && build/app
project('app', 'c', 'cpp', default_options: ['cpp_std=c++17', 'buildtype=debugoptimized'])

fusec = find_program('fusec')
arch = get_option('arch')

# Meson picks a compiler by the file's extension.
if get_option('kernels') == 'emulator'
  extension = 'cpp'
  runtime = dependency('fusec')
else
  extension = 'cu'
  add_languages('cuda', native: false)
  add_project_arguments('-arch=' + arch, language: 'cuda')
  add_project_link_arguments('-arch=' + arch, language: 'cuda')
  runtime = dependency('cuda', modules: ['cudart'])
endif

kernels = []
foreach name : ['swiglu', 'total']
  kernels += custom_target(name,
    input: name + '.fus',
    output: ['@BASENAME@.' + extension, '@BASENAME@.h'],
    depfile: name + '.d',
    command: [fusec, '@INPUT@', '-o', '@OUTPUT0@', '--arch', arch, '-MF', '@DEPFILE@'])
endforeach

executable('app', 'main.c', kernels, dependencies: [runtime, meson.get_compiler('c').find_library('m')])
