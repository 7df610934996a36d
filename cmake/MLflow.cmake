# The MLflow logger is a library of its own, so that only its users depend on libcurl.
find_package(CURL QUIET)
option(FULGUR_MLFLOW "Build fulgur::mlflow, which needs libcurl" ${CURL_FOUND})
if(NOT FULGUR_MLFLOW)
  return()
endif()

find_package(CURL 7.66 REQUIRED)
file(GLOB mlflow_sources CONFIGURE_DEPENDS src/loggers/mlflow/*.cpp)
add_library(fulgur_mlflow SHARED ${mlflow_sources})
add_library(fulgur::mlflow ALIAS fulgur_mlflow)
fulgur_compile(fulgur_mlflow)
target_include_directories(fulgur_mlflow PRIVATE src)
target_link_libraries(fulgur_mlflow PUBLIC fulgur PRIVATE CURL::libcurl nlohmann_json::nlohmann_json)

get_target_property(rpath fulgur INSTALL_RPATH)
get_target_property(soversion fulgur SOVERSION)
set_target_properties(fulgur_mlflow PROPERTIES
  EXPORT_NAME mlflow INSTALL_RPATH "${rpath}" SOVERSION ${soversion})
install(TARGETS fulgur_mlflow EXPORT fulgurTargets)
