# For FetchContent and add_subdirectory: builds the compiler, and defines what find_package(fusec) would.
#
# The Makefile does the building. So fusec is made for the machine that runs the build, whatever the enclosing
# project's toolchain and flags are.
cmake_minimum_required(VERSION 3.21...3.31)
project(fusec LANGUAGES NONE)

set(FUSEC_CFLAGS -O2 CACHE STRING "C flags for building fusec itself")
find_program(FUSEC_MAKE NAMES gmake make REQUIRED)
find_program(FUSEC_CC NAMES cc gcc clang REQUIRED)
find_program(FUSEC_BISON bison REQUIRED)
find_program(FUSEC_FLEX flex REQUIRED)
cmake_host_system_information(RESULT cores QUERY NUMBER_OF_LOGICAL_CORES)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/* emulator/* mk/*)
set(copy "${PROJECT_BINARY_DIR}/compiler")
set(executable "${copy}/build/fusec")

# Make cannot name a path with spaces, so it works inside a copy that keeps the sources' times.
add_custom_command(
  OUTPUT "${executable}"
  COMMAND "${CMAKE_COMMAND}" -E rm -rf "${copy}/src"
  COMMAND "${CMAKE_COMMAND}" -E make_directory "${copy}"
  COMMAND cp -pR Makefile mk src emulator "${copy}"
  COMMAND "${CMAKE_COMMAND}" -E env --unset=MAKEFLAGS --unset=CPPFLAGS --unset=LDFLAGS
          "${FUSEC_MAKE}" -s -j${cores} -C "${copy}" BUILD=build
          "CC=${FUSEC_CC}" "CFLAGS=${FUSEC_CFLAGS}" "BISON=${FUSEC_BISON}" "FLEX=${FUSEC_FLEX}"
  COMMAND "${CMAKE_COMMAND}" -E touch "${executable}"
  DEPENDS Makefile ${sources}
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
  COMMENT "Building fusec"
  VERBATIM)
add_custom_target(fusec-compiler ALL DEPENDS "${executable}")

include(cmake/fusec-functions.cmake)
_fusec_import("${executable}" "${PROJECT_SOURCE_DIR}/emulator")
add_dependencies(fusec::fusec fusec-compiler)

if(PROJECT_IS_TOP_LEVEL)
  install(CODE "execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND [[${FUSEC_MAKE}]] -s -C [[${PROJECT_SOURCE_DIR}]]
    install [[PREBUILT_FUSEC=${executable}]] \"PREFIX=\${CMAKE_INSTALL_PREFIX}\")")
endif()
