# Read by find_package(fusec), from <prefix>/share/cmake/fusec.
include("${CMAKE_CURRENT_LIST_DIR}/fusec-functions.cmake")

if(NOT TARGET fusec::fusec)
  get_filename_component(_fusec_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
  _fusec_import("${_fusec_prefix}/bin/fusec" "${_fusec_prefix}/share/fusec/emulator")
  unset(_fusec_prefix)
endif()
