# The build type Sanitized, for Clang: the unit tests and the fuzzers, under AddressSanitizer and
# UndefinedBehaviorSanitizer.

string(COMPARE EQUAL "${CMAKE_BUILD_TYPE}" Sanitized STOKER_SANITIZED)
if(NOT STOKER_SANITIZED)
  return()
endif()

string(JOIN " " CMAKE_CXX_FLAGS_SANITIZED -O1 -gline-tables-only -fsanitize=address,undefined -fno-sanitize-recover=all
       -D_GLIBCXX_ASSERTIONS -DSTOKER_FUZZED)
# Clang gives this warning for each std::stable_sort of GCC 12's library.
add_compile_options(-Wno-deprecated-declarations)
add_custom_target(sanitized_tests)

function(stoker_sanitized_test name)
  list(JOIN ARGN ":" left_out)
  add_test(NAME ${name} COMMAND ${name}_test --gtest_filter=-${left_out})
  # By default, LLVM's OpenMP undoes what a parallel region has set of the floating-point mode.
  set(variables KMP_INHERIT_FP_CONTROL=set:false
                LSAN_OPTIONS=set:suppressions=${PROJECT_SOURCE_DIR}/tests/support/known_leaks.txt)
  set_tests_properties(${name} PROPERTIES LABELS sanitized ENVIRONMENT_MODIFICATION "${variables}")
  add_dependencies(sanitized_tests ${name}_test)
endfunction()

# To be called once all targets exist.
function(stoker_finish_sanitized_build)
  # These tests run only the processor's best instruction set, and each other would take as long to compile.
  target_compile_options(stoker_cpu PRIVATE -march=native -DHWY_COMPILE_ONLY_STATIC)
  # The sanitizers' checks keep a loop from being vectorized.
  target_compile_options(stoker_train PRIVATE -Wno-pass-failed)
  # What the fuzzers steer by.
  foreach(library io text data train)
    target_compile_options(stoker_${library} PRIVATE -fsanitize=fuzzer-no-link)
  endforeach()
endfunction()
