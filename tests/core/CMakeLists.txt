target_include_directories(core_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
