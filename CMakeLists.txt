cmake_minimum_required(VERSION 3.18...4.0)
project(tilelang_cutedsl LANGUAGES CXX)

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)

Python_add_library(_launcher MODULE WITH_SOABI
  src/arguments.cc
  src/branches.cc
  src/call.cc
  src/driver.cc
  src/dtype.cc
  src/expression.cc
  src/launch.cc
  src/module.cc
  src/plan_reader.cc
  src/platform.cc
)
install(TARGETS _launcher LIBRARY DESTINATION tilelang_cutedsl/runtime)

Python_add_library(_prover MODULE WITH_SOABI
  src/prover/module.cc
  src/prover/search.cc
  src/prover/solver.cc
  src/prover/terms.cc
)
install(TARGETS _prover LIBRARY DESTINATION tilelang_cutedsl/compat)

foreach(module _launcher _prover)
  target_compile_features(${module} PRIVATE cxx_std_17)
  target_compile_options(${module} PRIVATE -Wall -Wextra $<$<CONFIG:Release>:-O2>)
  target_link_libraries(${module} PRIVATE ${CMAKE_DL_LIBS})
  # One translation unit: the headers are parsed once, and hot paths inline across files.
  set_target_properties(${module} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0 CXX_VISIBILITY_PRESET hidden)
endforeach()

add_library(no_driver MODULE src/no_driver.cc)
set_target_properties(no_driver PROPERTIES PREFIX "")
target_link_options(no_driver PRIVATE LINKER:-soname,libcuda.so.1)
install(TARGETS no_driver LIBRARY DESTINATION tilelang_cutedsl/toolchain)
