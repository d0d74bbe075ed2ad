# fusec_add_library and fusec_add_golden_test. docs/building.md describes them.
if(CMAKE_VERSION VERSION_LESS 3.21)
  message(FATAL_ERROR "fusec needs CMake 3.21 or later")
endif()
cmake_policy(VERSION 3.21...3.31)

set(FUSEC_BACKEND AUTO CACHE STRING "What fusec's kernels are built for: CUDA, EMULATOR, or AUTO for CUDA if installed")
set_property(CACHE FUSEC_BACKEND PROPERTY STRINGS AUTO CUDA EMULATOR)

function(_fusec_import executable emulator)
  add_executable(fusec::fusec IMPORTED GLOBAL)
  set_target_properties(fusec::fusec PROPERTIES IMPORTED_LOCATION "${executable}")
  add_library(fusec::emulator INTERFACE IMPORTED GLOBAL)
  target_include_directories(fusec::emulator INTERFACE "${emulator}")
endfunction()

# Turns the caller's arg_* values into fusec's `flags`, and the `inputs` that a depfile would not name.
function(_fusec_flags)
  set(flags "")
  set(inputs fusec::fusec "$<TARGET_FILE:fusec::fusec>")
  foreach(binding IN LISTS arg_BIND)
    list(APPEND flags --bind "${binding}")
  endforeach()
  foreach(definition IN LISTS arg_DEFINE)
    list(APPEND flags -D "${definition}")
  endforeach()
  foreach(arch IN LISTS arg_ARCH)
    string(REGEX REPLACE "^(sm_)?([0-9]+[af]?).*" "sm_\\2" arch "${arch}")
    list(APPEND flags "--arch=${arch}")
  endforeach()
  foreach(folder IN LISTS arg_IMPORT_DIRS)
    cmake_path(ABSOLUTE_PATH folder)
    list(APPEND flags -I "${folder}")
  endforeach()
  if(DEFINED arg_PREFIX)
    list(APPEND flags --prefix "${arg_PREFIX}")
  endif()
  if(DEFINED arg_TUNING)
    cmake_path(ABSOLUTE_PATH arg_TUNING)
    list(APPEND flags --tuning "${arg_TUNING}")
    list(APPEND inputs "${arg_TUNING}")
  endif()
  set(flags ${flags} ${arg_OPTIONS} PARENT_SCOPE)
  set(inputs ${inputs} PARENT_SCOPE)
endfunction()

# Sets _fusec_language to the language of a library with these arguments.
function(_fusec_choose_language)
  string(TOUPPER "${FUSEC_BACKEND}" backend)
  if("CUDA" IN_LIST ARGN)
    set(backend CUDA)
  elseif("EMULATOR" IN_LIST ARGN)
    set(backend EMULATOR)
  elseif(NOT backend MATCHES "^(AUTO|CUDA|EMULATOR)$")
    message(FATAL_ERROR "FUSEC_BACKEND is '${FUSEC_BACKEND}'; it must be AUTO, CUDA or EMULATOR")
  endif()
  if(backend STREQUAL "AUTO")
    include(CheckLanguage)
    check_language(CUDA)
  endif()
  if(backend STREQUAL "CUDA" OR (backend STREQUAL "AUTO" AND CMAKE_CUDA_COMPILER))
    set(_fusec_language CUDA PARENT_SCOPE)
  else()
    set(_fusec_language CXX PARENT_SCOPE)
  endif()
endfunction()

# The entries of CMAKE_CUDA_ARCHITECTURES that fusec supports. nvcc's own default is older than any of them.
# Where the choice is left to this machine, and its GPU is a Hopper, that is 90a.
function(_fusec_project_architectures result)
  set(architectures ${CMAKE_CUDA_ARCHITECTURES})
  if(architectures MATCHES "^(native|all|all-major)$")
    string(MAKE_C_IDENTIFIER "CMAKE_CUDA_ARCHITECTURES_${architectures}" listing)
    string(TOUPPER ${listing} listing)
    set(architectures ${${listing}})
  endif()
  list(FILTER architectures INCLUDE REGEX "^([89]|[1-9][0-9])[0-9]")
  if(NOT architectures AND CMAKE_CUDA_ARCHITECTURES_NATIVE MATCHES "^90(-real)?$")
    set(architectures 90a)
  elseif(CMAKE_CUDA_ARCHITECTURES STREQUAL "native")
    list(TRANSFORM architectures REPLACE "^90(-real)?$" "90a")
  endif()
  set(${result} ${architectures} PARENT_SCOPE)
endfunction()

function(_fusec_build_for_cuda target architectures)
  find_package(CUDAToolkit REQUIRED QUIET)
  if(NOT architectures)
    set(architectures 90)
  endif()
  list(TRANSFORM architectures REPLACE "^sm_" "")
  set_target_properties(${target} PROPERTIES CUDA_ARCHITECTURES "${architectures}")
  target_compile_features(${target} PRIVATE cuda_std_17)
  # The project's own kernels may be built with --use_fast_math, which would change these ones' results.
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANG_AND_ID:CUDA,NVIDIA>:--ftz=false;-Xcompiler=-fno-fast-math>")
  target_include_directories(${target} SYSTEM INTERFACE "$<BUILD_INTERFACE:${CUDAToolkit_INCLUDE_DIRS}>")
  # Only fusec can tell whether a program calls cuBLASLt, so the linker is left to drop it.
  if(TARGET CUDA::cublasLt)
    target_link_directories(${target} PUBLIC "${CUDAToolkit_LIBRARY_DIR}")
    target_link_libraries(${target} PRIVATE -Wl,--push-state,--as-needed,-lcublasLt,--pop-state)
  endif()
endfunction()

function(_fusec_build_for_emulator target)
  message(STATUS "fusec: ${target} is built for the CPU emulator")
  target_compile_features(${target} PRIVATE cxx_std_17)
  target_compile_options(${target} PRIVATE
    "SHELL:-include cuda_runtime.h" -fno-fast-math -ffp-contract=off -fno-strict-aliasing -Wno-unknown-pragmas)
  target_link_libraries(${target} PUBLIC "$<BUILD_INTERFACE:fusec::emulator>")
endfunction()

function(_fusec_add_library target language)
  cmake_parse_arguments(PARSE_ARGV 2 arg
    "CUDA;EMULATOR;SHARED" "OUTPUT_NAME;PREFIX;TUNING" "BIND;DEFINE;ARCH;IMPORT_DIRS;OPTIONS")
  list(LENGTH arg_UNPARSED_ARGUMENTS source_count)
  if(source_count EQUAL 0 OR (source_count GREATER 1 AND DEFINED arg_OUTPUT_NAME))
    message(FATAL_ERROR "fusec_add_library(${target}) needs .fus files, and only one with OUTPUT_NAME")
  endif()
  if(language STREQUAL "CUDA" AND NOT arg_ARCH)
    _fusec_project_architectures(arg_ARCH)
  endif()
  _fusec_flags()

  if(arg_SHARED)
    add_library(${target} SHARED)
  else()
    add_library(${target} STATIC)
  endif()
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${target}.fusec")
  file(MAKE_DIRECTORY "${folder}/include")
  target_include_directories(${target} PUBLIC "$<BUILD_INTERFACE:${folder}/include>")
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON FUSEC_OUTPUT_DIRECTORY "${folder}")
  target_compile_options(${target} PRIVATE "$<$<CONFIG:>:-O2>")

  foreach(source IN LISTS arg_UNPARSED_ARGUMENTS)
    cmake_path(ABSOLUTE_PATH source)
    cmake_path(GET source STEM LAST_ONLY name)
    if(DEFINED arg_OUTPUT_NAME)
      set(name "${arg_OUTPUT_NAME}")
    endif()
    set(stem "${folder}/${name}")
    # Callers include a copy of the header, so that they are rebuilt only when its text changes. The Makefile
    # generators add each depfile to their record of the last, so a deleted import would make every build run fusec.
    add_custom_command(
      OUTPUT "${stem}.cu"
      BYPRODUCTS "${stem}.h" "${stem}.json" "${folder}/include/${name}.h"
      COMMAND fusec::fusec "${source}" -o "${stem}.cu" -MD ${flags}
      COMMAND "${CMAKE_COMMAND}" -E copy_if_different "${stem}.h" "${folder}/include"
      COMMAND "${CMAKE_COMMAND}" -E rm -f "CMakeFiles/${target}.dir/compiler_depend.internal"
      DEPENDS "${source}" ${inputs}
      DEPFILE "${stem}.d"
      VERBATIM)
    set_source_files_properties("${stem}.cu" PROPERTIES LANGUAGE ${language})
    target_sources(${target} PRIVATE "${stem}.cu")
  endforeach()

  if(language STREQUAL "CUDA")
    _fusec_build_for_cuda(${target} "${arg_ARCH}")
  else()
    _fusec_build_for_emulator(${target})
  endif()
endfunction()

# A macro, because a function cannot enable a language for its caller.
macro(fusec_add_library target)
  _fusec_choose_language(${ARGN})
  if(NOT CMAKE_${_fusec_language}_COMPILER_LOADED)
    enable_language(${_fusec_language})
  endif()
  _fusec_add_library(${target} ${_fusec_language} ${ARGN})
  unset(_fusec_language)
endmacro()

function(fusec_add_golden_test name source)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "GOLDEN;PREFIX;TUNING" "BIND;DEFINE;ARCH;IMPORT_DIRS;OPTIONS")
  if(NOT DEFINED arg_GOLDEN OR DEFINED arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "usage: fusec_add_golden_test(name model.fus GOLDEN kernel.cu [options])")
  endif()
  cmake_path(ABSOLUTE_PATH source)
  cmake_path(ABSOLUTE_PATH arg_GOLDEN)
  cmake_path(GET arg_GOLDEN PARENT_PATH folder)
  _fusec_flags()

  add_test(NAME ${name} COMMAND fusec::fusec "${source}" -o "${arg_GOLDEN}" --check ${flags})
  add_custom_target(${name}-update
    COMMAND "${CMAKE_COMMAND}" -E make_directory "${folder}"
    COMMAND fusec::fusec "${source}" -o "${arg_GOLDEN}" ${flags}
    DEPENDS ${inputs}
    VERBATIM)
  if(NOT TARGET fusec-update-goldens)
    add_custom_target(fusec-update-goldens)
  endif()
  add_dependencies(fusec-update-goldens ${name}-update)
endfunction()
