// The stand-in's rules for cuBLASLt.

#include <cublasLt.h>

#include <array>

#include "cuda_host/rules.h"

namespace stoker::cuda_host::rules {
namespace {

using MatmulRules = Rules;

::testing::AssertionResult blas_refuses(cublasStatus_t status, std::string_view part) {
  return says(cublasLtGetStatusString(status), part);
}

// A valid 2 x 3 times 3 x 2 product in fp32, for a test to spoil. All matrices have a leading dimension of 4.
struct Product {
  struct Shape {
    uint64_t rows;
    uint64_t columns;
    int64_t leading = 4;
    cudaDataType type = CUDA_R_32F;
  };

  static float* padded(Floats values) {
    values.resize(128);
    return on_device(values);
  }

  std::array<Shape, 4> shapes = {Shape{2, 3}, Shape{3, 2}, Shape{2, 2}, Shape{2, 2}};
  float* a = padded({1, 4, 0, 0, 2, 5, 0, 0, 3, 6});
  float* b = padded({7, 9, 11, 0, 8, 10, 12});
  float* c = padded({100, 300, 0, 0, 200, 400});
  float* d = padded({});
  float* workspace = padded({});
  size_t workspace_bytes = 256;
  float alpha = 1;
  float beta = 0;
  int32_t transpose_a = CUBLAS_OP_N;
  uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const float* bias = nullptr;
  const float* bias_in_search = nullptr;
  uint32_t alignment_of_a = 256;
  uint32_t reduction_schemes = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;

  cublasStatus_t run() {
    cublasLtHandle_t handle = nullptr;
    cublasLtMatmulDesc_t operation = nullptr;
    cublasLtMatmulPreference_t preference = nullptr;
    ok(cublasLtCreate(&handle));
    ok(cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    ok(cublasLtMatmulPreferenceCreate(&preference));
    std::array<cublasLtMatrixLayout_t, 4> layouts{};
    for (size_t i = 0; i < layouts.size(); ++i) {
      ok(cublasLtMatrixLayoutCreate(&layouts[i], shapes[i].type, shapes[i].rows, shapes[i].columns, shapes[i].leading));
    }
    const auto describe = [&]<typename T>(cublasLtMatmulDescAttributes_t attribute, T value) {
      ok(cublasLtMatmulDescSetAttribute(operation, attribute, static_cast<const void*>(&value), sizeof(T)));
    };
    const auto prefer = [&]<typename T>(cublasLtMatmulPreferenceAttributes_t attribute, T value) {
      ok(cublasLtMatmulPreferenceSetAttribute(preference, attribute, &value, sizeof(T)));
    };
    describe(CUBLASLT_MATMUL_DESC_TRANSA, transpose_a);
    describe(CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue);
    describe(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias_in_search);
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{256});
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of_a);
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, reduction_schemes);

    cublasLtMatmulHeuristicResult_t best{};
    int found = 0;
    const auto [a_layout, b_layout, c_layout, d_layout] = layouts;
    const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(handle, operation, a_layout, b_layout, c_layout,
                                                                 d_layout, preference, 1, &best, &found);
    if (status != CUBLAS_STATUS_SUCCESS) {
      return status;
    }
    describe(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
    return cublasLtMatmul(handle, operation, &alpha, a, a_layout, b, b_layout, &beta, c, c_layout, d, d_layout,
                          &best.algo, workspace, workspace_bytes, nullptr);
  }

  Floats result() {
    ok(run());
    return fetch(d, 6);
  }
};

TEST_F(MatmulRules, MatmulsAreColumnMajor) {
  Product product;
  product.c = Product::padded(Floats(8, NAN));
  EXPECT_EQ(product.result(), (Floats{58, 139, 0, 0, 64, 154}));
  EXPECT_TRUE(std::isnan(fetch(product.workspace, 1)[0]));

  product = {};
  product.a = Product::padded({1, 2, 3, 0, 4, 5, 6});
  product.shapes[0] = {3, 2};
  product.transpose_a = CUBLAS_OP_T;
  product.alpha = 2;
  product.beta = 1;
  product.d = product.c;
  product.epilogue = CUBLASLT_EPILOGUE_BIAS;
  product.bias = on_device({1000, 2000});
  EXPECT_EQ(product.result(), (Floats{1216, 2578, 0, 0, 1328, 2708}));
}

TEST_F(MatmulRules, AMatmulRoundsPartialSumsUnlessThatIsRuledOut) {
  const auto packed = [](const Floats& values) {
    Floats words(values.size() / 2);
    narrow(values, DType::bf16, words.data());
    return Product::padded(words);
  };
  for (const uint32_t schemes : {CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE, CUBLASLT_REDUCTION_SCHEME_MASK}) {
    Product product;
    product.shapes = {{{4, 1, 8, CUDA_R_16BF}, {4, 1, 8, CUDA_R_16BF}, {1, 1, 8, CUDA_R_16BF}, {1, 1, 8, CUDA_R_16BF}}};
    product.transpose_a = CUBLAS_OP_T;
    product.a = packed({512, 1, -512, 0});
    product.b = packed({1, 1, 1, 1});
    product.reduction_schemes = schemes;
    float sum = 0;
    widen(product.result().data(), DType::bf16, {&sum, 1});
    EXPECT_EQ(sum, schemes == CUBLASLT_REDUCTION_SCHEME_MASK ? 0 : 1);

    settings().card = card_named("sm75");
    EXPECT_TRUE(blas_refuses(product.run(), "sm75 has no bf16"));
    settings().card = card_named("sm80");
  }
}

TEST_F(MatmulRules, NarrowFactorsKeepToTheTablesOfCublasLt) {
  const auto multiply = [](const char* card, cudaDataType a, cudaDataType b, bool transposed = true) {
    settings().card = card_named(card);
    Product product;
    product.shapes = {{{32, 1, 32, a}, {32, 1, 32, b}, {1, 1, 4}, {1, 1, 4}}};
    product.shapes[0] = transposed ? product.shapes[0] : Product::Shape{1, 32, 16, a};
    product.transpose_a = transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    return product.run();
  };
  EXPECT_EQ(multiply("sm89", CUDA_R_8F_E4M3, CUDA_R_8F_E5M2), CUBLAS_STATUS_SUCCESS);
  EXPECT_TRUE(blas_refuses(multiply("sm80", CUDA_R_8F_E4M3, CUDA_R_8F_E4M3), "sm80 has no fp8"));
  EXPECT_TRUE(blas_refuses(multiply("sm90", CUDA_R_8F_E5M2, CUDA_R_8F_E5M2), "cannot both be e5m2"));
  EXPECT_TRUE(blas_refuses(multiply("sm120", CUDA_R_8F_E4M3, CUDA_R_8F_E4M3, false), "A must be transposed"));
  EXPECT_TRUE(blas_refuses(multiply("sm100", CUDA_R_4F_E2M1, CUDA_R_4F_E2M1), "fp4 takes blocks of 16"));
  EXPECT_TRUE(blas_refuses(multiply("sm100", CUDA_R_4F_E2M1, CUDA_R_8F_E4M3), "same number of bits"));
}

TEST_F(MatmulRules, MatmulsKeepTheRulesOfCublasLt) {
  Floats pageable(64);
  const auto with_bias = [](Product& p, const float* bias) {
    p.epilogue = CUBLASLT_EPILOGUE_BIAS;
    p.bias = bias;
  };
  const std::vector<std::pair<std::function<void(Product&)>, std::string_view>> faults = {
      {[](Product& p) { p.shapes[0].leading = 1; }, "2 rows and a leading dimension of 1"},
      {[](Product& p) { p.shapes[1].leading = 3; }, "of B is not a multiple of 16"},
      {[](Product& p) { p.transpose_a = CUBLAS_OP_T; }, "3 x 2 times 3 x 2"},
      {[](Product& p) { p.shapes[2].columns = 1; }, "plus 2 x 1"},
      {[](Product& p) { p.shapes[3] = {2, 2, 8, CUDA_R_16BF}; }, "one type"},
      {[](Product& p) { p.epilogue = CUBLASLT_EPILOGUE_GELU; }, "epilogue"},
      {[](Product& p) { p.a += 4; }, "A starts on 16 bytes, and the algorithm needs 256"},
      {[](Product& p) { p.b = on_device(Floats(6)); }, "the 28 bytes of B"},
      {[&](Product& p) { p.d = pageable.data(); }, "bytes of D"},
      {[](Product& p) { p.d = p.a; }, "A overlaps D"},
      {[](Product& p) { p.workspace = p.b; }, "B overlaps the workspace"},
      {[](Product& p) { p.workspace += 32; }, "the workspace starts on 128"},
      {[](Product& p) { p.workspace_bytes = 128; }, "the workspace has 128 bytes"},
      {[&](Product& p) { with_bias(p, nullptr); }, "has no bias"},
      {[&](Product& p) { with_bias(p, on_device({1})); }, "the 8 bytes of the bias"},
      {[&](Product& p) { with_bias(p, p.c + 4); }, "the bias starts on 16 bytes, and the algorithm needs 256"},
      {[](Product& p) { p.alignment_of_a = 8; }, "did not come from the heuristic"},
  };
  for (const auto& [spoil, reason] : faults) {
    Product product;
    spoil(product);
    EXPECT_TRUE(blas_refuses(product.run(), reason));
  }

  Product declared;
  declared.a += 4;
  declared.alignment_of_a = 16;
  with_bias(declared, declared.c + 4);
  declared.bias_in_search = declared.bias;
  EXPECT_EQ(declared.run(), CUBLAS_STATUS_SUCCESS);

  cublasLtMatmulPreference_t preference = nullptr;
  ok(cublasLtMatmulPreferenceCreate(&preference));
  const uint32_t too_narrow = 0;
  EXPECT_TRUE(blas_refuses(cublasLtMatmulPreferenceSetAttribute(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                                                &too_narrow, sizeof(too_narrow)),
                           "an attribute of 8 bytes was given 4"));
}

}  // namespace
}  // namespace stoker::cuda_host::rules
