include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

add_custom_target(fulgur_installable)
add_dependencies(fulgur_installable ${fulgur_targets})

# What is installed remembers where its dependencies are, and so runs with nothing activated.
set_property(TARGET ${fulgur_targets} PROPERTY INSTALL_RPATH_USE_LINK_PATH ON)
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_property(TARGET ${fulgur_targets} APPEND PROPERTY
  INSTALL_RPATH "$ORIGIN" "$ORIGIN/${bin_to_lib}" "${fulgur_torch_prefix}/lib")

set(libraries ${fulgur_targets})
if(TARGET fulgur_tool)
  list(REMOVE_ITEM libraries fulgur_tool)
  install(TARGETS fulgur_tool)
endif()
install(TARGETS ${libraries} EXPORT fulgurTargets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/fulgur TYPE INCLUDE)

# In one prefix with LibTorch, as in a conda environment, the two move together.
if(fulgur_torch_prefix PATH_EQUAL CMAKE_INSTALL_PREFIX)
  set(remembered_torch "\${PACKAGE_PREFIX_DIR}")
else()
  set(remembered_torch "${fulgur_torch_prefix}")
endif()

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/fulgur)
configure_package_config_file(cmake/fulgurConfig.cmake.in fulgurConfig.cmake
  INSTALL_DESTINATION ${package_dir} NO_SET_AND_CHECK_MACRO NO_CHECK_REQUIRED_COMPONENTS_MACRO)
write_basic_package_version_file(fulgurConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(EXPORT fulgurTargets NAMESPACE fulgur:: DESTINATION ${package_dir})
install(FILES
  ${PROJECT_BINARY_DIR}/fulgurConfig.cmake
  ${PROJECT_BINARY_DIR}/fulgurConfigVersion.cmake
  cmake/LibTorch.cmake
  cmake/TorchWheel.cmake
  DESTINATION ${package_dir})
