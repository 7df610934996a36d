# Finds LibTorch, for Fulgur's own build and for its installed package.

include("${CMAKE_CURRENT_LIST_DIR}/TorchWheel.cmake")

# Sets Torch_DIR, and fulgur_torch_prefix and fulgur_torch_version if there is a LibTorch. Loads
# nothing, since the package of a CUDA build stops CMake where there is no CUDA compiler.
function(fulgur_locate_torch)
  if(NOT EXISTS "${Torch_DIR}/TorchConfig.cmake")
    # No package has this version, so all that the usual search meets are listed.
    find_package(Torch 9999 CONFIG QUIET)
    if(Torch_CONSIDERED_CONFIGS)
      list(GET Torch_CONSIDERED_CONFIGS 0 config)
      get_filename_component(Torch_DIR "${config}" DIRECTORY)
    else()
      fulgur_ask_python_for_torch(Torch_DIR)
    endif()
    if(NOT EXISTS "${Torch_DIR}/TorchConfig.cmake")
      return()
    endif()
    set(Torch_DIR "${Torch_DIR}" CACHE PATH "The folder that holds TorchConfig.cmake" FORCE)
  endif()
  include("${Torch_DIR}/TorchConfigVersion.cmake")
  get_filename_component(prefix "${Torch_DIR}/../../.." ABSOLUTE)
  set(Torch_DIR "${Torch_DIR}" PARENT_SCOPE)
  set(fulgur_torch_prefix "${prefix}" PARENT_SCOPE)
  set(fulgur_torch_version "${PACKAGE_VERSION}" PARENT_SCOPE)
endfunction()

# A macro, since LibTorch's package may enable the CUDA language, which a function cannot.
macro(fulgur_load_torch_package)
  # It warns when it finds no static kineto library, which shared builds hold inside libtorch_cpu.
  if(NOT DEFINED kineto_LIBRARY)
    set(kineto_LIBRARY torch)
  endif()
  # Its dependencies lie beside it.
  list(PREPEND CMAKE_PREFIX_PATH "${fulgur_torch_prefix}")
  find_package(Torch REQUIRED)
  list(REMOVE_AT CMAKE_PREFIX_PATH 0)
endmacro()

# Defines fulgur::torch as the LibTorch that was located, or as the one the project already has.
macro(fulgur_import_torch)
  if(NOT TARGET fulgur::torch)
    add_library(fulgur::torch INTERFACE IMPORTED)
    fulgur_is_cuda_wheel(fulgur_cuda_wheel)
    if(fulgur_cuda_wheel AND NOT TARGET torch)
      fulgur_import_cuda_wheel(fulgur::torch)
    else()
      if(NOT TARGET torch)
        fulgur_load_torch_package()
      endif()
      target_link_libraries(fulgur::torch INTERFACE torch)
    endif()
    # conda-forge's LibTorch needs the C++ library beside it, which is newer than the system's.
    cmake_path(IS_PREFIX fulgur_torch_prefix "${CMAKE_CXX_COMPILER}" fulgur_compiler_beside_torch)
    if(EXISTS "${fulgur_torch_prefix}/lib/libstdc++.so.6" AND NOT fulgur_compiler_beside_torch)
      target_link_libraries(fulgur::torch INTERFACE "${fulgur_torch_prefix}/lib/libstdc++.so.6")
    endif()
    # Older LibTorch exports templates under names that Clang mangles otherwise since version 18.
    if(fulgur_torch_version VERSION_LESS 2.14)
      target_compile_options(fulgur::torch INTERFACE
        $<$<COMPILE_LANG_AND_ID:CXX,Clang>:-fclang-abi-compat=17>)
    endif()
  endif()
endmacro()
