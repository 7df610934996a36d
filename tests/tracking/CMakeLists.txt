if(TARGET fulgur::mlflow)
  fulgur_program(tracked_run tracked_run.cpp)
  target_link_libraries(tracked_run PRIVATE fulgur::mlflow)
  set_target_properties(tracked_run PROPERTIES EXCLUDE_FROM_ALL ON)

  find_package(nlohmann_json REQUIRED)
  target_sources(loggers_tests PRIVATE mlflow_faults.cpp fake_server.cpp)
  target_link_libraries(loggers_tests PRIVATE fulgur::mlflow nlohmann_json::nlohmann_json)
endif()
