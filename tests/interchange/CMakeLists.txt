find_package(nlohmann_json REQUIRED)
fulgur_program(weights_peer EXCLUDE_FROM_ALL weights_peer.cpp)
target_include_directories(weights_peer PRIVATE ${PROJECT_SOURCE_DIR}/examples ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(weights_peer PRIVATE nlohmann_json::nlohmann_json)
