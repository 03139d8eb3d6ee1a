#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

// The loops that touch every gradient element. They are compiled once for each instruction set, and
// the best that the processor supports is chosen at run time. None of them allocates.
//
// All give the same bits on every instruction set, so replicas on different processors stay
// identical. The exceptions are dot(), project() and CompressionError, whose results stay on one
// rank or are summed across ranks before use.
namespace ddpd {

enum class DType : uint8_t { kFloat32, kFloat64, kFloat16, kBFloat16 };

constexpr size_t size_of(DType type) {
  if (type == DType::kFloat64) return 8;
  return type == DType::kFloat32 ? 4 : 2;
}

struct Term {
  const void* data;
  double scale;
};

struct RowTerm : Term {
  uint64_t number;
};

/// A block of values, quantised to multiples of `step`. If `step` is NaN, the block held an inf or
/// a NaN.
struct Int8Block {
  static constexpr size_t kSize = 256;
  float step;
  int8_t values[kSize];  // NOLINT(modernize-avoid-c-arrays): see the top of loops.cpp
};

/// The squared norms of what a compressor was given, and of the error that it made.
struct CompressionError {
  double total_squares = 0;
  double error_squares = 0;

  CompressionError& operator+=(const CompressionError& other) {
    total_squares += other.total_squares;
    error_squares += other.error_squares;
    return *this;
  }
};

/// Some columns of a matrix's low-rank factor, P or Q. Each is as long as that side of the matrix.
struct Factor {
  static constexpr size_t kMaxColumns = 4;  // as many as a kernel keeps in registers
  float* data;
  size_t length;
  size_t columns;
};

struct Kernels {
  const char* name;

  /// out = in × scale, rounded once. Returns whether all of `in` was finite.
  bool (*convert)(DType to, void* out, DType from, const void* in, size_t count, double scale);

  /// out = the sum of one or more scaled terms, added in their order and in at least float32.
  /// `copy`, unless null, gets the same. Either may be a term's own memory. If `out` is, it returns
  /// whether all of that term was finite, and otherwise true.
  bool (*sum)(DType type, void* out, void* copy, const Term* terms, size_t term_count,
              size_t count);

  /// Applies sum() to each run of terms with the same row number, and appends that number and the
  /// summed row to the output.
  void (*sum_rows)(DType type, int64_t* numbers, void* rows, const RowTerm* terms,
                   size_t term_count, size_t width);

  float (*dot)(const float* a, const float* b, size_t count);

  /// M += gradient × scale, unless that is null, and then P = M Q. Returns M's sum of squares.
  double (*project)(float* m, const float* gradient, float scale, Factor p, Factor q);

  /// Q = Mᵀ P.
  void (*project_back)(const float* m, Factor p, Factor q);

  /// gradient = P Qᵀ, or += if `adds`; and M -= P own_qᵀ.
  void (*expand)(float* gradient, bool adds, float* m, Factor p, Factor q, const float* own_q);

  /// Quantises gradient × scale + residual + others, and leaves the quantisation error in
  /// `residual`.
  CompressionError (*quantize)(Int8Block* out, const float* gradient, float scale, float* residual,
                               const Int8Block* const* others, size_t other_count, size_t count);

  /// Returns whether all values are finite.
  bool (*dequantize)(float* out, const Int8Block* in, size_t count);

  bool (*all_finite)(DType type, const void* values, size_t count);
};

/// Returns the kernels of each instruction set that this processor supports, the best first.
std::span<const Kernels* const> usable_kernels();

const Kernels& kernels();

}  // namespace ddpd
