#include "hooks/algorithms/low_rank_sum.hpp"

#include <algorithm>
#include <array>
#include <cmath>

namespace ddpd {
namespace {

constexpr Scalar kFloat = Scalar::kFloat32;

// In plain double arithmetic, since the result must not depend on the processor.
double inner(std::span<const float> a, std::span<const float> b) {
  double sum = 0;
  for (size_t i = 0; i < a.size(); ++i) sum += static_cast<double>(a[i]) * b[i];
  return sum;
}

void multiply_by(std::span<float> column, double factor) {
  for (float& value : column) value = static_cast<float>(value * factor);
}

// Gram-Schmidt, twice over, which makes up for rounding. A column that the earlier ones already
// span becomes zero; one that is not finite stays so, and makes the result NaN.
void orthonormalise(std::span<float> columns, size_t length) {
  constexpr double kNothingNew = 1e-12;  // of the squared length
  for (size_t first = 0; first < columns.size(); first += length) {
    const auto column = columns.subspan(first, length);
    const double before = inner(column, column);
    for (size_t pass = 0; pass < 2 * first; pass += length) {
      const auto earlier = columns.subspan(pass % first, length);
      const std::array terms{Term{column.data(), 1}, Term{earlier.data(), -inner(column, earlier)}};
      kernels().sum(kFloat, column.data(), nullptr, terms.data(), terms.size(), length);
    }
    const double after = inner(column, column);
    multiply_by(column, after <= kNothingNew * before ? 0 : 1 / std::sqrt(after));
  }
}

bool all_finite(std::span<const float> values) {
  return std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
}

}  // namespace

Compression LowRankSum::sum(Transport& transport, std::span<float> gradient, float scale,
                            std::span<float> residual, std::span<const Segment> segments) {
  const Kernels& run = kernels();
  const auto [first_size, second_size] = lay_out(segments);
  const auto first = first_.take<float>(first_size);
  const auto second = second_.take<float>(second_size);
  const auto own_second = own_second_.take<float>(second_size);
  Compression result{.sent_bytes = first.size_bytes() + second.size_bytes(),
                     .is_active = !matrices_.empty()};

  for (const Whole& whole : wholes_) {
    run.convert(kFloat, &first[whole.p_offset], kFloat, &gradient[whole.offset], whole.length,
                scale);
    result.loss.whole += run.dot(&first[whole.p_offset], &first[whole.p_offset], whole.length);
  }
  double squares = 0;
  for (const Matrix& matrix : matrices_) {
    refresh(*matrix.start, matrix.columns);
    squares += multiply(matrix, &gradient[matrix.offset], scale, &residual[matrix.offset],
                        &first[matrix.p_offset]);
  }
  transport.sum(kFloat, first.data(), first.size(), 1);
  for (const Whole& whole : wholes_)
    std::copy_n(&first[whole.p_offset], whole.length, &gradient[whole.offset]);
  result.is_finite = all_finite(first);
  if (matrices_.empty()) return result;

  for (const Matrix& matrix : matrices_) {
    orthonormalise(first.subspan(matrix.p_offset, options_.rank * matrix.rows), matrix.rows);
    multiply_transposed(matrix, &residual[matrix.offset], &first[matrix.p_offset],
                        &own_second[matrix.q_offset]);
  }
  std::ranges::copy(own_second, second.begin());
  transport.sum(kFloat, second.data(), second.size(), 1);
  for (const Matrix& matrix : matrices_) {
    expand(matrix, &first[matrix.p_offset], &second[matrix.q_offset], &own_second[matrix.q_offset],
           &gradient[matrix.offset], &residual[matrix.offset]);
    std::copy_n(&second[matrix.q_offset], matrix.start->size(), matrix.start->begin());
  }
  result.is_finite = result.is_finite && all_finite(second);
  // P is orthonormal, so what was kept of this rank's M is as long as its own Q.
  result.loss.whole += squares;
  result.loss.lost = std::max(0.0, squares - inner(own_second, own_second));
  return result;
}

std::pair<size_t, size_t> LowRankSum::lay_out(std::span<const Segment> segments) {
  matrices_.clear();
  wholes_.clear();
  size_t offset = 0;
  size_t first_size = 0;
  size_t second_size = 0;
  for (const auto& [key, rows, length] : segments) {
    if (length == 0) continue;
    const size_t columns = length / rows;
    const auto factors = static_cast<double>((rows + columns) * options_.rank);
    if (factors * options_.min_compression_rate < static_cast<double>(length)) {
      matrices_.push_back({offset, rows, columns, first_size, second_size, &starts_[key]});
      first_size += rows * options_.rank;
      second_size += columns * options_.rank;
    } else {
      wholes_.push_back({offset, length, first_size});
      first_size += length;
    }
    offset += length;
  }
  return {first_size, second_size};
}

// Gives each column length 1. One that is zero or not finite would stay so for ever, and is drawn
// anew.
void LowRankSum::refresh(std::vector<float>& start, size_t columns) {
  start.resize(columns * options_.rank);
  for (size_t first = 0; first < start.size(); first += columns) {
    const auto column = std::span(start).subspan(first, columns);
    if (!std::isnormal(inner(column, column))) {
      for (float& value : column) value = static_cast<float>(static_cast<int32_t>(random_()));
    }
    multiply_by(column, 1 / std::sqrt(inner(column, column)));
  }
}

// M += gradient × scale, and P = M Q, in one pass over memory. Returns M's sum of squares.
double LowRankSum::multiply(const Matrix& matrix, const float* gradient, float scale, float* m,
                            float* p) const {
  const Kernels& run = kernels();
  double squares = 0;
  for (size_t i = 0; i < matrix.rows; ++i) {
    float* row = m + (i * matrix.columns);
    const std::array terms{Term{row, 1}, Term{gradient + (i * matrix.columns), scale}};
    run.sum(kFloat, row, nullptr, terms.data(), terms.size(), matrix.columns);
    squares += run.dot(row, row, matrix.columns);
    for (size_t k = 0; k < options_.rank; ++k) {
      p[(k * matrix.rows) + i] = run.dot(row, &(*matrix.start)[k * matrix.columns], matrix.columns);
    }
  }
  return squares;
}

// Q = Mᵀ P, from a few rows of M at a time, which stay in the cache for all columns of P.
void LowRankSum::multiply_transposed(const Matrix& matrix, const float* m, const float* p,
                                     float* q) const {
  constexpr size_t kRowsAtOnce = 4;
  std::fill_n(q, options_.rank * matrix.columns, 0.0F);
  std::array<Term, kRowsAtOnce + 1> terms{};
  for (size_t first = 0; first < matrix.rows; first += kRowsAtOnce) {
    const size_t rows = std::min(kRowsAtOnce, matrix.rows - first);
    for (size_t k = 0; k < options_.rank; ++k) {
      float* column = q + (k * matrix.columns);
      terms[0] = {column, 1};
      for (size_t i = 0; i < rows; ++i)
        terms[i + 1] = {m + ((first + i) * matrix.columns), p[(k * matrix.rows) + first + i]};
      kernels().sum(kFloat, column, nullptr, terms.data(), rows + 1, matrix.columns);
    }
  }
}

// gradient = P Qᵀ, and M -= P (this rank's Q)ᵀ.
void LowRankSum::expand(const Matrix& matrix, const float* p, const float* q, const float* own_q,
                        float* gradient, float* m) {
  const Kernels& run = kernels();
  const size_t rank = options_.rank;
  terms_.resize(rank + 1);
  for (size_t i = 0; i < matrix.rows; ++i) {
    for (size_t k = 0; k < rank; ++k)
      terms_[k] = {q + (k * matrix.columns), p[(k * matrix.rows) + i]};
    run.sum(kFloat, gradient + (i * matrix.columns), nullptr, terms_.data(), rank, matrix.columns);
    float* row = m + (i * matrix.columns);
    for (size_t k = 0; k < rank; ++k) terms_[k] = {own_q + (k * matrix.columns), -terms_[k].scale};
    terms_[rank] = {row, 1};
    run.sum(kFloat, row, nullptr, terms_.data(), rank + 1, matrix.columns);
  }
}

}  // namespace ddpd
