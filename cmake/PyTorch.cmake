# Defines TORCH_VERSION and the target `pytorch`: the headers of a PyTorch, and its c10 and torch_cpu libraries.
# They are found by path, because find_package(Torch) demands the CUDA toolkit when PyTorch is a CUDA build.

set(TORCH_VK_TORCH_DIR "" CACHE PATH "The `torch` package to build against; by default the one that Python finds")

set(torch_dir "${TORCH_VK_TORCH_DIR}")
if(NOT torch_dir)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
    OUTPUT_VARIABLE torch_dir OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  if(NOT torch_dir)
    message(FATAL_ERROR "${Python_EXECUTABLE} has no PyTorch. Install it first, and give pip --no-build-isolation.")
  endif()
endif()

file(STRINGS "${torch_dir}/version.py" version_line REGEX "^__version__ = ")
string(REGEX MATCH "[0-9]+\\.[0-9]+" TORCH_VERSION "${version_line}")
if(TORCH_VERSION VERSION_LESS 2.11)
  message(FATAL_ERROR "torch-vk needs PyTorch 2.11 or newer, but ${torch_dir} is ${TORCH_VERSION}.")
endif()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${torch_dir}/version.py")

# conda-forge keeps the headers in the environment's own include folder.
find_path(TORCH_INCLUDE_DIR ATen/ATen.h PATHS "${torch_dir}/include" "${torch_dir}/../../../../include"
          NO_DEFAULT_PATH NO_CACHE REQUIRED)
find_library(C10_LIBRARY c10 PATHS "${torch_dir}/lib" NO_DEFAULT_PATH NO_CACHE REQUIRED)
find_library(TORCH_CPU_LIBRARY torch_cpu PATHS "${torch_dir}/lib" NO_DEFAULT_PATH NO_CACHE REQUIRED)

add_library(pytorch INTERFACE IMPORTED)
target_include_directories(pytorch INTERFACE "${TORCH_INCLUDE_DIR}")
target_link_libraries(pytorch INTERFACE "${C10_LIBRARY}" "${TORCH_CPU_LIBRARY}")
