find_package(ZLIB REQUIRED)
find_package(nlohmann_json REQUIRED)
target_link_libraries(csv_tests PRIVATE fulgur::io ZLIB::ZLIB nlohmann_json::nlohmann_json)
add_dependencies(csv_tests tabular)
