# Defines `torch_dirs`, the `torch` packages to build against, and `link_pytorch`. Their headers and their c10 and
# torch_cpu libraries are found by path, because find_package(Torch) demands the CUDA toolkit for a CUDA build.

set(TORCH_VK_TORCH_DIR "" CACHE STRING "One or more `torch` packages to build against; by default the one that Python finds")

set(torch_dirs "${TORCH_VK_TORCH_DIR}")
if(NOT torch_dirs)
  # Without its PYTHONPATH, the Python of pip's isolated build sees the user's own packages again.
  set(locate "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0], end='')")
  foreach(flags IN ITEMS "-Xutf8" "-Xutf8;-E")
    if(NOT torch_dirs)
      execute_process(COMMAND "${Python_EXECUTABLE}" ${flags} -c "${locate}" OUTPUT_VARIABLE torch_dirs ERROR_QUIET
                      ENCODING UTF-8)
    endif()
  endforeach()
  if(NOT torch_dirs)
    message(FATAL_ERROR "${Python_EXECUTABLE} has no PyTorch. Install it first. With uv, also pass --no-build-isolation.")
  endif()
  cmake_path(SET torch_dirs NORMALIZE "${torch_dirs}")
endif()

function(read_torch_version result torch_dir)
  file(STRINGS "${torch_dir}/version.py" version_line REGEX "^__version__ = ")
  string(REGEX MATCH "[0-9]+\\.[0-9]+" version "${version_line}")
  if(version VERSION_LESS 2.11)
    message(FATAL_ERROR "torch-vk needs PyTorch 2.11 or newer, but ${torch_dir} is ${version}.")
  endif()
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${torch_dir}/version.py")
  set(${result} ${version} PARENT_SCOPE)
endfunction()

function(link_pytorch target torch_dir)
  # conda-forge keeps the headers in the environment's own include folder.
  find_path(headers ATen/ATen.h PATHS "${torch_dir}/include" "${torch_dir}/../../../../include"
            NO_DEFAULT_PATH NO_CACHE REQUIRED)
  find_library(c10 c10 PATHS "${torch_dir}/lib" NO_DEFAULT_PATH NO_CACHE REQUIRED)
  find_library(torch_cpu torch_cpu PATHS "${torch_dir}/lib" NO_DEFAULT_PATH NO_CACHE REQUIRED)
  target_include_directories(${target} SYSTEM PRIVATE "${headers}" "${torch_dir}/include/kineto")
  target_link_libraries(${target} PRIVATE "${c10}" "${torch_cpu}")
endfunction()
