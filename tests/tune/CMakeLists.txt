find_package(nlohmann_json REQUIRED)
target_link_libraries(tune_tests PRIVATE nlohmann_json::nlohmann_json)
