# Defines VULKAN_INCLUDE_DIR, and the target `shader_compiler`, which is glslang.

set(TORCH_VK_GLSLANG_DIR "" CACHE PATH "On Linux, a folder of scripts/fetch_glslang.py to take instead of installed files")
add_library(shader_compiler INTERFACE)

# Windows and macOS build it from its sources, and link it in.
if(NOT LINUX)
  include(FetchContent)
  set(khronos https://github.com/KhronosGroup)
  if(NOT VULKAN_INCLUDE_DIR)
    FetchContent_Declare(vulkan URL ${khronos}/Vulkan-Headers/archive/refs/tags/v1.4.341.tar.gz SOURCE_SUBDIR include)
    FetchContent_MakeAvailable(vulkan)
    set(VULKAN_INCLUDE_DIR "${vulkan_SOURCE_DIR}/include")
  endif()
  foreach(part IN ITEMS BUILD_EXTERNAL BUILD_SHARED_LIBS ENABLE_GLSLANG_BINARIES ENABLE_HLSL ENABLE_OPT GLSLANG_TESTS
                        GLSLANG_ENABLE_INSTALL)
    set(${part} OFF CACHE BOOL "" FORCE)
  endforeach()
  set(ENABLE_EXCEPTIONS ON CACHE BOOL "" FORCE)
  FetchContent_Declare(glslang URL ${khronos}/glslang/archive/refs/tags/16.5.0.tar.gz SYSTEM)
  FetchContent_MakeAvailable(glslang)
  # The sources have this folder one level above where it is installed.
  file(COPY "${glslang_SOURCE_DIR}/SPIRV" DESTINATION installed/glslang FILES_MATCHING PATTERN "*.h")
  target_include_directories(shader_compiler SYSTEM INTERFACE "${PROJECT_BINARY_DIR}/installed")
  target_link_libraries(shader_compiler INTERFACE glslang glslang-default-resource-limits)
  install(FILES "${glslang_SOURCE_DIR}/LICENSE.txt" DESTINATION torch_vk/licences/glslang)

  # Vulkan on Metal. A Mac has no driver of its own.
  if(APPLE AND SKBUILD)
    FetchContent_Declare(moltenvk URL ${khronos}/MoltenVK/releases/download/v1.4.2/MoltenVK-macos.tar
                         URL_HASH SHA256=f95765a6229cb7b915990a2890ce12ebe36a730b021545d3d52ae69ce4c4024e)
    FetchContent_MakeAvailable(moltenvk)
    install(FILES "${moltenvk_SOURCE_DIR}/MoltenVK/dynamic/dylib/macOS/libMoltenVK.dylib" DESTINATION torch_vk)
    install(FILES "${moltenvk_SOURCE_DIR}/LICENSE" DESTINATION torch_vk/licences/moltenvk)
  endif()
  return()
endif()

set(folder "${TORCH_VK_GLSLANG_DIR}")
if(NOT folder)
  # A conda environment holds them beside its Python, and may not be activated.
  cmake_path(SET python_prefix NORMALIZE "${Python_EXECUTABLE}/../..")
  list(APPEND CMAKE_PREFIX_PATH "${python_prefix}")
  find_path(VULKAN_INCLUDE_DIR vulkan/vulkan_raii.hpp)
  # Debian's CMake package for glslang fails to load without the command-line tool.
  find_program(GLSLANG_TOOL NAMES glslang glslangValidator)
  if(GLSLANG_TOOL AND VULKAN_INCLUDE_DIR)
    find_package(glslang CONFIG QUIET)
  endif()

  # The first version with cooperative matrices in bfloat16.
  if(NOT glslang_VERSION VERSION_GREATER_EQUAL 15.3)
    # Outside the build environment, which hides pip.
    execute_process(COMMAND "${CMAKE_COMMAND}" -E env --unset=PYTHONPATH "${Python_EXECUTABLE}"
                            "${PROJECT_SOURCE_DIR}/scripts/fetch_glslang.py" "${PROJECT_BINARY_DIR}/glslang"
                    RESULT_VARIABLE failed)
    if(NOT failed)
      set(folder "${PROJECT_BINARY_DIR}/glslang")
    elseif(TARGET glslang::glslang-default-resource-limits)
      message(WARNING "No newer glslang could be downloaded, so matrix units may go unused.")
    else()
      message(FATAL_ERROR "torch-vk could not download glslang and the Vulkan headers. Try again with a network.")
    endif()
  endif()
endif()

if(folder)
  set(VULKAN_INCLUDE_DIR "${folder}/packages/include")
  target_include_directories(shader_compiler SYSTEM INTERFACE "${VULKAN_INCLUDE_DIR}")
  target_link_libraries(shader_compiler INTERFACE "${folder}/bundle/libvk-glslang.so"
                        "${folder}/bundle/libvk-glslang-default-resource-limits.so")
  install(DIRECTORY "${folder}/bundle/" DESTINATION torch_vk)
  set(CMAKE_INSTALL_RPATH "$ORIGIN")
else()
  target_link_libraries(shader_compiler INTERFACE glslang::glslang glslang::SPIRV glslang::glslang-default-resource-limits)
  set(CMAKE_INSTALL_RPATH "$<TARGET_FILE_DIR:glslang::glslang>")
endif()
