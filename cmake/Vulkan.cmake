# Finds glslang and the Vulkan headers, or says what to install.

# A conda environment holds them beside its Python, and may not be activated.
cmake_path(SET python_prefix NORMALIZE "${Python_EXECUTABLE}/../..")
list(APPEND CMAKE_PREFIX_PATH "${python_prefix}")

find_path(VULKAN_INCLUDE_DIR vulkan/vulkan_raii.hpp)
# Debian's CMake package for glslang fails to load without the command-line tool.
find_program(GLSLANG_TOOL NAMES glslang glslangValidator)
if(GLSLANG_TOOL)
  find_package(glslang CONFIG QUIET)
endif()

set(missing "")
if(NOT TARGET glslang::glslang-default-resource-limits)
  list(APPEND missing "glslang 12 or newer")
endif()
if(NOT VULKAN_INCLUDE_DIR)
  list(APPEND missing "the Vulkan headers")
endif()
if(missing)
  list(JOIN missing " and " missing)
  message(FATAL_ERROR "torch-vk needs ${missing}. Install with one of:\n"
                      "  apt install glslang-dev glslang-tools libvulkan-dev\n"
                      "  dnf install glslang-devel spirv-tools-devel vulkan-headers\n"
                      "  conda install -c conda-forge glslang libvulkan-headers")
endif()
