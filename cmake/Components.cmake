# Each optional component is a library of its own, so that only its users need its dependencies.

# Builds the sources under a folder as fulgur::<name>, linked to the libraries that follow.
function(fulgur_component name folder)
  set(target fulgur_${name})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "/src/cli/tool/")
  add_library(${target} SHARED ${sources})
  add_library(fulgur::${name} ALIAS ${target})
  fulgur_compile(${target})
  target_include_directories(${target} PRIVATE src)
  target_link_libraries(${target} PUBLIC fulgur PRIVATE nlohmann_json::nlohmann_json ${ARGN})

  get_target_property(rpath fulgur INSTALL_RPATH)
  get_target_property(soversion fulgur SOVERSION)
  set_target_properties(${target} PROPERTIES
    EXPORT_NAME ${name} INSTALL_RPATH "${rpath}" SOVERSION ${soversion})
  install(TARGETS ${target} EXPORT fulgurTargets)
endfunction()

# Declares an option that is on if all the packages that follow are there, and then requires them.
macro(fulgur_component_option option description)
  set(all_found ON)
  foreach(package ${ARGN})
    find_package(${package} QUIET)
    if(NOT ${package}_FOUND)
      set(all_found OFF)
    endif()
  endforeach()
  option(${option} "${description}" ${all_found})
  if(${option})
    foreach(package ${ARGN})
      find_package(${package} REQUIRED)
    endforeach()
  endif()
endmacro()

fulgur_component_option(FULGUR_MLFLOW "Build fulgur::mlflow, the MLflow logger" CURL)
if(FULGUR_MLFLOW)
  find_package(CURL 7.66 REQUIRED)
  fulgur_component(mlflow src/loggers/mlflow CURL::libcurl)
endif()

fulgur_component_option(FULGUR_IO "Build fulgur::io, the file readers"
  ZLIB PNG JPEG FastFloat minizip)
if(FULGUR_IO)
  fulgur_component(io src/io ZLIB::ZLIB PNG::PNG JPEG::JPEG FastFloat::fast_float MINIZIP::minizip)
endif()

fulgur_component_option(FULGUR_CLI "Build fulgur::cli and the fulgur tool" CLI11 yaml-cpp)
if(FULGUR_CLI)
  fulgur_component(cli src/cli CLI11::CLI11 yaml-cpp::yaml-cpp)

  file(GLOB tool_sources CONFIGURE_DEPENDS src/cli/tool/*.cpp)
  fulgur_program(fulgur_tool ${tool_sources})
  target_include_directories(fulgur_tool PRIVATE src)
  target_link_libraries(fulgur_tool PRIVATE fulgur::cli CLI11::CLI11 nlohmann_json::nlohmann_json)
  get_target_property(rpath fulgur INSTALL_RPATH)
  set_target_properties(fulgur_tool PROPERTIES
    OUTPUT_NAME fulgur INSTALL_RPATH "$ORIGIN/../${CMAKE_INSTALL_LIBDIR};${rpath}")
  install(TARGETS fulgur_tool)
endif()
