add_test(NAME demo COMMAND digits)
set_tests_properties(demo PROPERTIES
  ENVIRONMENT OMP_NUM_THREADS=1
  PASS_REGULAR_EXPRESSION "held-out digits: (9[7-9]|100)\\.[0-9]+%\nThe run's files are in .*version_")

find_package(ZLIB REQUIRED)
set(fashion_mnist ${PROJECT_SOURCE_DIR}/examples/fashion_mnist)
target_sources(examples_tests PRIVATE ${fashion_mnist}/fashion_mnist.cpp ${fashion_mnist}/idx.cpp)
target_include_directories(examples_tests PRIVATE ${PROJECT_SOURCE_DIR}/examples)
target_link_libraries(examples_tests PRIVATE ZLIB::ZLIB)
