find_package(nlohmann_json REQUIRED)
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
fulgur_program(bench ${sources})
target_link_libraries(bench PRIVATE nlohmann_json::nlohmann_json)
