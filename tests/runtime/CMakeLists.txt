# For another system, GoogleTest is built from its sources.
if(GOOGLETEST_SOURCE_DIR)
  add_subdirectory("${GOOGLETEST_SOURCE_DIR}" googletest EXCLUDE_FROM_ALL SYSTEM)
elseif(NOT CMAKE_CROSSCOMPILING)
  find_package(GTest CONFIG QUIET)
endif()
if(NOT TARGET GTest::gtest_main)
  return()
endif()

file(GLOB test_sources CONFIGURE_DEPENDS *.cpp)
add_executable(runtime_tests EXCLUDE_FROM_ALL ${test_sources})
target_include_directories(runtime_tests SYSTEM PRIVATE ${VULKAN_INCLUDE_DIR})
target_link_libraries(runtime_tests PRIVATE runtime GTest::gtest_main)
# conda-forge's GoogleTest can need a newer libstdc++ than the compiler's. It finds one beside itself at run time.
target_link_options(runtime_tests PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:--allow-shlib-undefined>)
if(MINGW)
  target_link_options(runtime_tests PRIVATE LINKER:--wrap=__emutls_get_address)
endif()
