# Builds the GLSL files into the library, as the table that csrc/kernels/launch/shader_files.h declares.

if(CMAKE_SCRIPT_MODE_FILE)
  file(GLOB_RECURSE names RELATIVE "${FOLDER}" "${FOLDER}/*.glsl")
  set(table "")
  foreach(name IN LISTS names)
    file(READ "${FOLDER}/${name}" text)
    # MSVC takes 16 KB in one literal.
    string(REPLACE "\n\n" "\n)glsl\" R\"glsl(\n" text "${text}")
    string(APPEND table "{\"${name}\", R\"glsl(${text})glsl\"sv},\n")
  endforeach()
  file(GLOB_RECURSE sources "${FOLDER}/*.cpp" "${FOLDER}/*.h")
  string(SHA256 digest "${table}")
  foreach(source IN LISTS sources)
    file(READ "${source}" text)
    string(SHA256 digest "${digest}${text}")
  endforeach()
  file(WRITE "${OUTPUT}" "#include \"kernels/launch/shader_files.h\"\nusing namespace std::string_view_literals;\n"
       "std::span<const torch_vk::kernels::ShaderFile> torch_vk::kernels::embedded_shader_files() {\n"
       "static constexpr ShaderFile files[] = {\n${table}};\nreturn files;\n}\n"
       "std::string_view torch_vk::kernels::kernels_digest() { return \"${digest}\"; }\n")
  return()
endif()

function(embed_shaders result folder)
  file(GLOB_RECURSE files CONFIGURE_DEPENDS "${folder}/*.glsl" "${folder}/*.cpp" "${folder}/*.h")
  set(output "${CMAKE_CURRENT_BINARY_DIR}/shader_files.cpp")
  add_custom_command(
    OUTPUT "${output}"
    COMMAND "${CMAKE_COMMAND}" "-DFOLDER=${folder}" "-DOUTPUT=${output}" -P "${CMAKE_CURRENT_FUNCTION_LIST_FILE}"
    DEPENDS ${files} "${CMAKE_CURRENT_FUNCTION_LIST_FILE}"
    COMMENT "Embedding shaders" VERBATIM)
  set(${result} "${output}" PARENT_SCOPE)
endfunction()
