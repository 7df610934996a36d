add_executable(toolbox_ranks main.cpp)
fulgur_compile_test(toolbox_ranks)
add_test(NAME toolbox_ranks COMMAND toolbox_ranks)
set_tests_properties(toolbox_ranks PROPERTIES ENVIRONMENT OMP_NUM_THREADS=1)
