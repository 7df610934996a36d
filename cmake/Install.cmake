include(CMakePackageConfigHelpers)

# The package remembers where LibTorch is, so that programs build and run with nothing activated.
get_filename_component(FULGUR_TORCH_PREFIX "${Torch_DIR}/../../.." ABSOLUTE)
set_target_properties(fulgur PROPERTIES
  INSTALL_RPATH "$ORIGIN;${FULGUR_TORCH_PREFIX}/lib"
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/fulgur)
configure_package_config_file(cmake/fulgurConfig.cmake.in fulgurConfig.cmake
  INSTALL_DESTINATION ${package_dir})
write_basic_package_version_file(fulgurConfigVersion.cmake COMPATIBILITY AnyNewerVersion)

install(TARGETS fulgur EXPORT fulgurTargets)
install(DIRECTORY include/fulgur TYPE INCLUDE)
install(EXPORT fulgurTargets NAMESPACE fulgur:: DESTINATION ${package_dir})
install(FILES
  ${PROJECT_BINARY_DIR}/fulgurConfig.cmake
  ${PROJECT_BINARY_DIR}/fulgurConfigVersion.cmake
  cmake/FindQuietTorch.cmake
  DESTINATION ${package_dir})
