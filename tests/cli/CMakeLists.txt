# The tests call one program in their own process, and start it where only a process will do.
add_library(line_program OBJECT program/line.cpp)
add_executable(line program/main.cpp)
foreach(target line_program line)
  fulgur_compile_test(${target})
endforeach()
target_link_libraries(line PRIVATE line_program fulgur::cli)
set_target_properties(line PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

target_link_libraries(cli_tests PRIVATE line_program fulgur::cli nlohmann_json::nlohmann_json)
add_dependencies(cli_tests line fulgur_tool)
