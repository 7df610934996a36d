add_executable(job main.cpp)
fulgur_compile_test(job)
target_link_libraries(job PRIVATE test_support)
set_target_properties(job PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests OUTPUT_NAME run_job)
