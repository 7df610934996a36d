find_package(nlohmann_json REQUIRED)
fulgur_program(parity main.cpp)
target_link_libraries(parity PRIVATE nlohmann_json::nlohmann_json)
set_target_properties(parity PROPERTIES EXCLUDE_FROM_ALL ON)

fulgur_program(toolbox_parity toolbox/main.cpp)
target_link_libraries(toolbox_parity PRIVATE nlohmann_json::nlohmann_json)
set_target_properties(toolbox_parity PROPERTIES EXCLUDE_FROM_ALL ON)
