# Finds the CUDA toolkit, cuDNN with its front end, and NCCL, and sets STOKER_HAS_CUDA, _CUDNN and _NCCL.
# The build goes on without whatever is missing, unless STOKER_CUDA is ON.

set(STOKER_CUDA AUTO CACHE STRING "Build the CUDA module: AUTO, OFF, or ON to insist on it and on cuDNN")
set(STOKER_CUDA_ARCHITECTURES 90 CACHE STRING "The GPUs to compile for; a release takes 75;80;89;90;100;120")

if(NOT "$ENV{XDG_CACHE_HOME}" STREQUAL "")
  set(stoker_cache $ENV{XDG_CACHE_HOME}/stoker)
else()
  set(stoker_cache $ENV{HOME}/.cache/stoker)
endif()

set(STOKER_HAS_CUDA FALSE)
set(STOKER_HAS_CUDNN FALSE)
set(STOKER_HAS_NCCL FALSE)

if(STOKER_CUDA)
  find_program(CMAKE_CUDA_COMPILER nvcc
               HINTS ${CUDAToolkit_ROOT}/bin $ENV{CUDA_HOME}/bin
               PATHS ${stoker_cache}/cuda/bin /usr/local/cuda/bin)
endif()

if(STOKER_CUDA AND CMAKE_CUDA_COMPILER)
  execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --version OUTPUT_VARIABLE nvcc_banner)
  if(nvcc_banner MATCHES "release ([0-9]+)" AND CMAKE_MATCH_1 GREATER_EQUAL 12)
    # PTX only serves cards that are newer than all of these, so that of the newest is enough.
    set(architectures ${STOKER_CUDA_ARCHITECTURES})
    list(SORT architectures COMPARE NATURAL)
    list(POP_BACK architectures newest)
    list(TRANSFORM architectures APPEND -real REGEX "^[0-9]+$")
    set(CMAKE_CUDA_ARCHITECTURES ${architectures} ${newest})
    set(CMAKE_CUDA_RUNTIME_LIBRARY None)
    enable_language(CUDA)
    # CMake learnt this flag in 3.25.2, and Debian 12 has 3.25.1.
    set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
    set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
    set(CMAKE_CUDA_STANDARD 20)
    set(CMAKE_CUDA_FLAGS_RELEASE -O2)
    # For a project that requires 3.25, the module of 3.25.1 marks nvToolsExt as deprecated, and fails where the toolkit
    # no longer has it.
    set(required_version ${CMAKE_MINIMUM_REQUIRED_VERSION})
    set(CMAKE_MINIMUM_REQUIRED_VERSION 3.24)
    find_package(CUDAToolkit REQUIRED)
    set(CMAKE_MINIMUM_REQUIRED_VERSION ${required_version})
    set(STOKER_HAS_CUDA TRUE)
  endif()
endif()

if(STOKER_HAS_CUDA)
  get_filename_component(toolkit ${CUDAToolkit_BIN_DIR} DIRECTORY)
  set(cudnn_roots ${CUDNN_ROOT} ${toolkit} ${stoker_cache}/cuda)
  find_path(CUDNN_INCLUDE_DIR cudnn.h HINTS ${cudnn_roots} PATH_SUFFIXES include)
  # NVIDIA's wheels have no link without the version.
  find_library(CUDNN_LIBRARY NAMES libcudnn.so.9 HINTS ${cudnn_roots} PATH_SUFFIXES lib64 lib)
  find_path(CUDNN_FRONTEND_INCLUDE_DIR cudnn_frontend.h HINTS ${stoker_cache}/cudnn-frontend PATH_SUFFIXES include)
  if(CUDNN_INCLUDE_DIR AND CUDNN_LIBRARY AND CUDNN_FRONTEND_INCLUDE_DIR AND TARGET CUDA::nvrtc)
    set(STOKER_HAS_CUDNN TRUE)
  endif()

  # Only a test needs it: the module declares what it calls, and loads the library when several ranks run.
  find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${stoker_cache}/nccl ${toolkit} PATH_SUFFIXES include)
  find_library(NCCL_LIBRARY NAMES libnccl.so.2 HINTS ${stoker_cache}/nccl ${toolkit} PATH_SUFFIXES lib64 lib)
  if(NCCL_INCLUDE_DIR AND NCCL_LIBRARY)
    set(STOKER_HAS_NCCL TRUE)
  endif()
endif()

if(STOKER_HAS_CUDNN)
  message(STATUS "CUDA module: for sm ${STOKER_CUDA_ARCHITECTURES}, with cuDNN")
elseif(STOKER_CUDA STREQUAL "ON")
  message(FATAL_ERROR "STOKER_CUDA is ON, but nvcc 12 or later, NVRTC, cuDNN 9 or its front end is missing; "
                      "scripts/build fetches them.")
elseif(STOKER_HAS_CUDA)
  message(WARNING "cuDNN 9, its front end or NVRTC is missing, so attention on a GPU will be slow; "
                  "scripts/build fetches them.")
else()
  message(STATUS "CUDA module: left out (it needs nvcc 12 or later)")
endif()
