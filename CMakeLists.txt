cmake_minimum_required(VERSION 3.25)
project(torch_vk LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# -O3 doubles the build time of operator files and buys nothing on the launch path.
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)

list(APPEND CMAKE_MODULE_PATH "${PROJECT_SOURCE_DIR}/cmake")
find_package(Python REQUIRED COMPONENTS Interpreter)
find_package(Threads REQUIRED)
include(PyTorch)
include(Shaders)
include(Vulkan)

file(GLOB_RECURSE runtime_sources CONFIGURE_DEPENDS csrc/runtime/*.cpp)
add_library(runtime STATIC ${runtime_sources})
target_include_directories(runtime PUBLIC csrc)
target_include_directories(runtime SYSTEM PRIVATE ${VULKAN_INCLUDE_DIR})
target_link_libraries(runtime PRIVATE glslang::glslang glslang::SPIRV glslang::glslang-default-resource-limits
                                      Threads::Threads ${CMAKE_DL_LIBS})
target_precompile_headers(runtime PRIVATE <runtime/vulkan.h>)

add_executable(torch-vk-clock csrc/programs/boost_clock.cpp)
target_include_directories(torch-vk-clock SYSTEM PRIVATE ${VULKAN_INCLUDE_DIR})
target_link_libraries(torch-vk-clock PRIVATE runtime)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS csrc/backend/*.cpp csrc/kernels/*.cpp csrc/ops/*.cpp)
# Initializers run in the order of linking, and this file's puts kernels in front of those that the others register.
set(last_source "${PROJECT_SOURCE_DIR}/csrc/ops/support/overlap_guard.cpp")
list(REMOVE_ITEM sources ${last_source})
embed_shaders(embedded_shaders "${PROJECT_SOURCE_DIR}/csrc/kernels")
add_library(torch_vk SHARED ${sources} ${embedded_shaders} ${last_source})
target_link_libraries(torch_vk PRIVATE runtime pytorch)
add_dependencies(torch_vk torch-vk-clock)
target_compile_definitions(torch_vk PRIVATE AT_PER_OPERATOR_HEADERS TORCH_ASSERT_ONLY_METHOD_OPERATORS)
target_precompile_headers(torch_vk PRIVATE <ATen/core/Tensor.h> <ATen/TensorIterator.h> <ATen/TensorUtils.h>
                          <ATen/native/Resize.h> <torch/library.h>)
set_source_files_properties(${embedded_shaders} PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
set_source_files_properties(csrc/backend/profiler.cpp PROPERTIES COMPILE_OPTIONS "-isystem${torch_dir}/include/kineto")

# The name says which PyTorch the library fits, so that Python can tell before it loads it.
set_target_properties(torch_vk PROPERTIES SUFFIX "-torch${TORCH_VERSION}.so")

if(SKBUILD)
  # CMake leaves out link paths inside the checkout, and glslang may be in an environment there.
  set_target_properties(torch_vk torch-vk-clock PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON
                                                           INSTALL_RPATH "$<TARGET_FILE_DIR:glslang::glslang>")
  install(TARGETS torch_vk torch-vk-clock LIBRARY DESTINATION torch_vk RUNTIME DESTINATION torch_vk)
else()
  set_target_properties(torch_vk PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${PROJECT_SOURCE_DIR}/src/torch_vk")
  set_target_properties(torch-vk-clock PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_SOURCE_DIR}/src/torch_vk")
  find_package(GTest CONFIG QUIET)
  if(GTest_FOUND)
    add_subdirectory(tests/runtime)
  endif()
endif()
