#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

// The loops that touch every gradient element. They are compiled once for each instruction set, and
// the best one that the processor has is chosen at run time. Apart from dot(), project() and the
// Loss figures, whose results are each rank's own, all give the same bits, so replicas on different
// processors stay identical. None allocates.
namespace ddpd {

enum class Scalar : uint8_t { kFloat32, kFloat64, kFloat16, kBFloat16 };

constexpr size_t size_of(Scalar type) {
  if (type == Scalar::kFloat64) return 8;
  return type == Scalar::kFloat32 ? 4 : 2;
}

struct Term {
  const void* data;
  double scale;
};

struct RowTerm : Term {
  uint64_t number;
};

/// Values as multiples of one step. A step that is NaN stands for a block with an inf or a NaN.
struct Int8Block {
  static constexpr size_t kSize = 256;
  float step;
  int8_t values[kSize];  // NOLINT(modernize-avoid-c-arrays): see the top of loops.cpp
};

/// Sums of squares: of what was to be sent, and of what compression left out.
struct Loss {
  double whole = 0;
  double lost = 0;
};

/// Columns of one of a matrix's two factors, each as long as that side of the matrix.
struct Factor {
  static constexpr size_t kMostColumns = 4;  // that a kernel keeps in registers
  float* data;
  size_t length;
  size_t columns;
};

struct Kernels {
  const char* name;

  /// out = in × scale, rounded once.
  void (*convert)(Scalar to, void* out, Scalar from, const void* in, size_t count, double scale);

  /// out = the sum of one or more scaled terms, added in their order and in at least float32.
  /// `copy`, unless null, gets the same. Either may be a term's own memory.
  void (*sum)(Scalar type, void* out, void* copy, const Term* terms, size_t term_count,
              size_t count);

  /// sum() of each run of terms that have one number, into the next number and row of the output.
  void (*sum_rows)(Scalar type, int64_t* numbers, void* rows, const RowTerm* terms,
                   size_t term_count, size_t width);

  float (*dot)(const float* a, const float* b, size_t count);

  /// M += gradient × scale, unless that is null, and then P = M Q. Returns M's sum of squares.
  double (*project)(float* m, const float* gradient, float scale, Factor p, Factor q);

  /// Q = Mᵀ P.
  void (*project_back)(const float* m, Factor p, Factor q);

  /// gradient = P Qᵀ, or += if `adds`; and M -= P own_qᵀ.
  void (*expand)(float* gradient, bool adds, float* m, Factor p, Factor q, const float* own_q);

  /// Encodes gradient × scale + residual + others, and leaves what was lost in `residual`.
  Loss (*quantize)(Int8Block* out, const float* gradient, float scale, float* residual,
                   const Int8Block* const* others, size_t other_count, size_t count);

  /// Returns whether all values are finite.
  bool (*dequantize)(float* out, const Int8Block* in, size_t count);
};

/// Those that this processor can run, the best first.
std::span<const Kernels* const> usable_kernels();

const Kernels& kernels();

}  // namespace ddpd
