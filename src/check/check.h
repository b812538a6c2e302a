#pragma once

#include <string>
#include <vector>

#include "runtime/backend.h"

// What `stoker check` does: it runs every op on a device beside a plain fp64 reference, and measures the device.

namespace stoker {

struct CheckOptions {
  std::string op;             // only the ops whose name contains this; refused if there is none
  bool model_shapes = false;  // time each op at the shapes of real models, and at no others; refused on cuda-host
  // Of every `parts` cases, only the one at this place, so that several processes can share a check.
  int part = 0;
  int parts = 1;
};

struct CaseResult {
  std::string op;
  DType dtype = DType::f32;
  std::string shape;  // of the inputs, and what else sets this case apart
  // Each element has its own tolerance. These are of the element that used the greatest share of it.
  double error = 0;
  double tolerance = 0;
  double seconds = 0;  // of one run
  Work work;
  bool model_shape = false;  // and so timed over many runs
  std::string failure;       // the reason; empty if the case passed

  bool passed() const { return failure.empty(); }
};

struct MatmulCeiling {
  DType dtype = DType::f32;
  int64_t size = 0;  // of the square matrices
  double flops_per_second = 0;
};

struct Ceilings {
  bool stand_in = false;  // measured on cuda-host, and so no figure of any GPU
  std::vector<MatmulCeiling> matmuls;
  double copy_bytes_per_second = 0;  // read plus written
  std::string failure;               // why some figures are missing; empty if none is
};

struct CheckReport {
  DeviceInfo device;
  std::vector<CaseResult> cases;
  Ceilings ceilings;

  int64_t failed_cases() const;
  bool passed() const { return failed_cases() == 0 && ceilings.failure.empty(); }
};

// The names of the ops that have cases.
std::vector<std::string> checked_ops();

// The back end must be a deterministic one. An exception in a case is that case's failure, and the rest still run.
std::vector<CaseResult> check_ops(Backend& backend, const CheckOptions& options = {});
// In bytes a second, read plus written. It allocates at most `most_bytes` meanwhile.
double measure_copy_rate(Backend& backend, int64_t most_bytes);
// Takes a second or two.
Ceilings measure_ceilings(Backend& backend);
// Both of the above.
CheckReport check_device(Backend& backend, const CheckOptions& options = {});

// One line, with the reason if the case failed.
std::string to_string(const CaseResult& result);
// Both end in a newline.
std::string render_table(const CheckReport& report);
std::string render_json(const CheckReport& report);

}  // namespace stoker
