find_package(hwy CONFIG REQUIRED)

# A program of its own: the linker would give other tests its unoptimized copies of the back end's inline functions.
stoker_test(products stoker_cpu hwy::hwy)
