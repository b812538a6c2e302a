find_package(hwy CONFIG REQUIRED)

# A program of its own: the linker would give other tests its unoptimized copies of the back end's inline functions.
stoker_test(products stoker_cpu hwy::hwy)
# The widest vectors of this processor, in place of Highway's baseline.
target_compile_options(products_test PRIVATE -march=native)
