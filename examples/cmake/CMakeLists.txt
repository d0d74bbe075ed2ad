# cmake -B build [-DFUSEC_BACKEND=EMULATOR] && cmake --build build && build/app
cmake_minimum_required(VERSION 3.21)
project(app C)

# With -DFUSEC_GIT_URL=..., fusec need not be installed.
if(FUSEC_GIT_URL)
  include(FetchContent)
  FetchContent_Declare(fusec GIT_REPOSITORY "${FUSEC_GIT_URL}" GIT_TAG main)
  FetchContent_MakeAvailable(fusec)
else()
  find_package(fusec 0.1 REQUIRED)
endif()

fusec_add_library(kernels swiglu.fus total.fus)

add_executable(app main.c)
target_link_libraries(app PRIVATE kernels m)
